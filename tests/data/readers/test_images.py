import shutil
import types

import numpy as np
import psutil
import pytest
from PIL import Image

from ood_jax.data.readers.images import pixels
from ood_jax.data.readers.images.folders import read_image_folder
from ood_jax.data.readers.images.sources import read_images
from ood_jax.errors import InputError


def write(root, *names):
    """Flat images whose grey level is ten times their position in `names`."""
    for position, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (6, 4), (10 * position,) * 3).save(root / name, "PNG")
    return root


def rows(dataset):
    return [
        (dataset.env_names[env], dataset.class_names[y], int(x[0, 0, 0]) // 10)
        for x, y, env in zip(dataset.x, dataset.y, dataset.env, strict=True)
    ]


def test_a_missing_class_folder_shifts_no_label(tmp_path):
    write(tmp_path, "b/dog/2.png", "b/dog/1.png", "a/dog/1.png", "a/cat/1.png")
    dataset = read_image_folder(tmp_path, image_size=5)
    assert (dataset.x.shape, dataset.x.dtype, dataset.split) == ((4, 5, 5, 3), np.uint8, None)
    assert rows(dataset) == [("a", "cat", 3), ("a", "dog", 2), ("b", "dog", 1), ("b", "dog", 0)]
    assert dataset.notes == ("b has no images of cat. Labels keep their meaning.",)


def test_stray_files_are_ignored_and_nested_images_count(tmp_path):
    write(tmp_path, "a/cat/1.PNG", "a/dog/1.JpEg", "a/dog/more/1.png", "a/cover.png")
    for folder in ("", "a", "a/cat"):
        write(tmp_path / folder, ".git/x/1.png", "__MACOSX/x/1.png")
        for name in ("README", ".DS_Store", "Thumbs.db", "._1.jpg"):
            (tmp_path / folder / name).write_text("stray")
    (tmp_path / "a/empty").mkdir()
    dataset = read_image_folder(tmp_path, image_size=2)
    assert rows(dataset) == [("a", "cat", 0), ("a", "dog", 1), ("a", "dog", 2)]
    assert dataset.class_names == ("cat", "dog")
    assert all(name in " ".join(dataset.notes) for name in ("a/cover.png", "a/cat/README"))


@pytest.mark.parametrize(
    ("tops", "env_names", "split"),
    [
        (["Train", "test", "val"], ("data",), [0, 0, 2, 2, 1, 1]),
        (["train"], ("data",), None),
        (["0", "1", "2"], ("0", "1", "2"), None),
        (["sketch", "train"], ("sketch", "train"), None),
    ],
)
def test_top_folders_are_splits_only_if_all_are_named_so(tmp_path, tops, env_names, split):
    write(tmp_path, *(f"{top}/{name}/1.png" for top in tops for name in ("cat", "dog")))
    dataset = read_image_folder(tmp_path, image_size=2)
    assert dataset.env_names == env_names
    assert (None if dataset.split is None else dataset.split.tolist()) == split


def test_folders_that_differ_in_case_or_spacing_are_one(tmp_path):
    write(tmp_path, "art/Dog /1.png", "art/nan/1.png", "photo/dog/1.png", "photo/dog/2.png")
    dataset = read_image_folder(write(tmp_path, "Photo/nan/1.png"), image_size=2)
    assert (dataset.class_names, dataset.env_names) == (("dog", "nan"), ("art", "photo"))
    assert (dataset.y.tolist(), dataset.env.tolist()) == ([1, 0, 1, 0, 0], [1, 0, 0, 1, 1])
    assert [note.split()[:2] for note in dataset.notes] == [
        ["Merged", "labels"],
        ["Merged", "environments"],
    ]


def test_both_spellings_of_an_accent_are_one_class(tmp_path):
    write(tmp_path, "a/caf\u00e9/1.png", "a/tea/1.png", "b/cafe\u0301/1.png", "b/tea/1.png")
    assert read_image_folder(tmp_path, image_size=2).y.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "no images.*DOMAIN/CLASS/image"),
        (["1.png"], "not deep enough.*DOMAIN/CLASS/image"),
        (["cat/1.png", "dog/1.png", "dog/old/1.png"], "not deep enough, such as cat/1.png"),
        (["pacs/a/cat/1.png", "pacs/b/cat/1.png"], "too deep.*CLASS/image.*Did you mean .*pacs"),
        (["pacs/a/cat/1.png", "pacs/b/cat/1.png", "other/dog/1.png"], "too deep"),
        (["a/train/cat/1.png", "a/test/cat/1.png", "b/train/cat/1.png"], "split where its class"),
        (["a/c/1.png", "a/d/1.png", "b/D/1.png"], "'D' and 'd' differ only in"),
    ],
)
def test_a_wrong_layout_is_explained(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        read_image_folder(write(tmp_path, *names))


def test_links_are_followed_and_bad_ones_named(tmp_path):
    root = write(tmp_path / "data", "a/cat/1.png", "a/dog/1.png")
    (root / "b").symlink_to(write(tmp_path / "elsewhere", "cat/1.png"))
    assert read_image_folder(root, image_size=2).env.tolist() == [0, 0, 1]
    shutil.rmtree(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="b is a link to nothing"):
        read_image_folder(root)
    (tmp_path / "elsewhere").symlink_to(root)
    with pytest.raises(InputError, match="folder that contains it"):
        read_image_folder(root)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_a_truncated_image_is_named(tmp_path, suffix, kept):
    bad = write(tmp_path, "a/cat/1.png", "a/dog/1.png") / f"a/dog/bad.{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)).save(bad)
    bad.write_bytes(bad.read_bytes()[: int(kept * bad.stat().st_size)])
    with pytest.raises(InputError, match=rf"1 of 3 images.*bad\.{suffix}"):
        read_image_folder(tmp_path, image_size=8)


def palette():
    image = Image.new("P", (5, 9), 1)
    image.putpalette([0, 0, 0, 200, 100, 50])
    return image


DEEP = Image.fromarray(np.full((7, 5), 100 * 257, np.uint16))


@pytest.mark.parametrize(
    ("image", "suffix", "options", "expected"),
    [
        (Image.new("L", (3, 20), 70), "png", {}, (70, 70, 70)),
        (Image.new("1", (8, 8), 1), "bmp", {}, (255, 255, 255)),
        (palette(), "gif", {}, (200, 100, 50)),
        (palette(), "png", {"transparency": 1}, (255, 255, 255)),
        (Image.new("RGBA", (9, 9), (255, 0, 0, 51)), "png", {}, (255, 204, 204)),
        (Image.new("LA", (9, 9), (0, 0)), "png", {}, (255, 255, 255)),
        (Image.new("CMYK", (9, 9), (255, 0, 0, 0)), "jpg", {}, (0, 255, 255)),
        (Image.new("RGB", (300, 200), (10, 120, 240)), "jpg", {"quality": 100}, (10, 120, 240)),
        (DEEP, "png", {}, (100, 100, 100)),
        (DEEP, "tif", {}, (100, 100, 100)),
        (DEEP, "pgm", {}, (100, 100, 100)),
        (Image.new("F", (4, 4), 0.2), "tif", {}, (51, 51, 51)),
    ],
)
def test_every_colour_mode_gives_its_colour(tmp_path, image, suffix, options, expected):
    image.save(tmp_path / f"x.{suffix}", **options)
    images = read_images([tmp_path / f"x.{suffix}"], 4)
    np.testing.assert_allclose(images, np.broadcast_to(expected, (1, 4, 4, 3)), atol=1)


@pytest.mark.parametrize("mode", ["I", "F"])
def test_pixels_of_unknown_range_are_refused(tmp_path, mode):
    Image.new(mode, (4, 4), 200).save(tmp_path / "x.tif")
    with pytest.raises(InputError, match="no known range"):
        read_images([tmp_path / "x.tif"], 4)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_exif_rotation_is_applied_once(tmp_path, suffix):
    stored = np.zeros((64, 64), np.uint8)
    stored[:32, :32] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # To be shown a quarter turn clockwise.
    Image.fromarray(stored).save(tmp_path / f"x.{suffix}", exif=exif)
    image = read_images([tmp_path / f"x.{suffix}"], 2)[0, :, :, 0]
    assert (image > 127).tolist() == [[False, True], [False, False]]


@pytest.mark.parametrize("slow", [0, np.inf], ids=["threads", "no threads"])
def test_the_order_and_the_pixels_are_kept(tmp_path, monkeypatch, slow):
    monkeypatch.setattr(pixels, "SLOW_ROW_SECONDS", slow)
    expected = np.random.default_rng(0).integers(0, 256, (200, 3, 3, 3), np.uint8)
    paths = [tmp_path / f"{row}.png" for row in range(200)]
    for image, path in zip(expected, paths, strict=True):
        Image.fromarray(image).save(path)
    np.testing.assert_array_equal(read_images(paths, 3), expected)


def test_too_much_for_memory_is_refused_before_any_file_is_opened(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=2**20))
    with pytest.raises(InputError, match="Lower image_size"):
        read_images([tmp_path / "absent.png"] * 100, 64)
