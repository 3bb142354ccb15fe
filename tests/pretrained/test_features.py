import gc
import os
import re
import tracemalloc

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from ood_jax.errors import InputError
from ood_jax.pretrained import Backbone, extract_features, features, load_resnet
from ood_jax.pretrained.store import Store

IMAGES = np.random.default_rng(0).integers(0, 256, (23, 32, 32, 3), np.uint8)


@pytest.fixture(scope="module")
def backbone():
    return load_resnet("random")


@pytest.fixture
def extract(backbone, tmp_path):
    options = {"image_size": 32, "cache": tmp_path / "cache", "batch_size": 2, "progress": False}
    return lambda images, model=backbone, **more: extract_features(model, images, **options | more)


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / f"image {row}.png" for row in range(len(IMAGES))]
    for path, image in zip(paths, IMAGES, strict=True):
        Image.fromarray(image).save(path)
    return paths


@pytest.mark.slow
def test_files_and_arrays_give_the_networks_features(backbone, extract, files):
    expected = jax.jit(lambda b: b.features(IMAGES))(backbone)
    for images in (files, IMAGES):
        found = extract(images)
        assert found.widths == (8, 16, 32, 64)
        assert_allclose(found.read(), expected[3], atol=1e-4)
        assert_allclose(found.read([2, 0]), np.c_[expected[2], expected[0]], atol=1e-4)
    grey = IMAGES[:3, :20, :, :1]
    Image.fromarray(grey[0, :, :, 0]).save(files[0])
    assert_allclose(extract(grey).read()[0], extract(files[:1]).read()[0], atol=1e-5)


@pytest.mark.slow
def test_blocks_give_the_features_of_the_whole_batch(backbone):
    whole, cut = (
        jax.jit(Backbone.features)(backbone.replace(blocks=n), IMAGES[:6]) for n in (1, 3)
    )
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-4), cut, whole)


def test_only_what_changed_is_computed_again(backbone, extract, files):
    first = extract(files[:20])
    assert first.computed == 20
    rows = [19, 3, 22, 3, 22, 0]
    again = extract([files[row] for row in rows])
    assert again.computed == 1
    assert_array_equal(again.read()[[0, 1, 3, 5]], first.read()[[19, 3, 3, 0]])
    assert_array_equal(again.read()[2], again.read()[4])
    moved = [path.rename(path.with_name(f"moved {path.name}")) for path in files[20:]]
    assert extract(moved[2:]).computed == 0
    Image.fromarray(IMAGES[1, :30]).save(files[0])
    assert extract(files[:20]).computed == 1
    assert extract(files[:2], image_size=33).computed == 2
    other = backbone.replace(variables=jax.tree.map(lambda a: 1.01 * a, backbone.variables))
    assert extract(files[:2], other).computed == 2


@pytest.mark.slow
def test_ten_bit_images_get_the_features_of_their_sets_scale(extract, tmp_path):
    dark = IMAGES[0, :, :, :1].astype(np.uint16) // 2
    deep, paths = np.stack([dark, 8 * dark]), [tmp_path / "dark.png", tmp_path / "bright.png"]
    for path, image in zip(paths, deep, strict=True):
        Image.fromarray(image[..., 0]).save(path)
    extract(paths[:1])  # Alone it has another scale, whose features must not be reused.
    right = extract(np.rint(deep / 1023 * 255).astype(np.uint8)).read()
    assert_allclose(extract(paths).read(), right, atol=1e-5)
    assert_allclose(extract(deep).read(), right, atol=1e-5)
    assert extract(paths[:1], white_level=1023).computed == 0


@pytest.mark.slow
def test_swapped_files_of_one_size_and_time_get_their_own_features(extract, tmp_path):
    paths = [tmp_path / "cat.bmp", tmp_path / "dog.bmp"]
    for images in (IMAGES[:2], IMAGES[1::-1], IMAGES[2:4]):
        for path, image in zip(paths, images, strict=True):
            Image.fromarray(image).save(path)
            os.utime(path, ns=(0, 0))
        assert_allclose(extract(paths).read(), extract(images).read(), atol=1e-5)


@pytest.mark.slow
def test_features_follow_an_edit_to_the_network(extract, monkeypatch):
    before, usual = extract(IMAGES[:2]).read(), Backbone.features
    monkeypatch.setattr(Backbone, "features", lambda *given: [2 * f for f in usual(*given)])
    assert_allclose(extract(IMAGES[:2]).read(), 2 * before, atol=1e-5)


@pytest.mark.slow
def test_a_file_that_changes_during_the_extraction_spoils_no_cache(extract, files, monkeypatch):
    original, missing = files[0].read_bytes(), Store.missing

    def missing_then_changed(store):
        files[0].write_bytes(files[1].read_bytes())
        return missing(store)

    with monkeypatch.context() as patch:
        patch.setattr(Store, "missing", missing_then_changed)
        with pytest.raises(InputError, match="changed while it was read"):
            extract(files[:1])
    files[0].write_bytes(original)
    assert_allclose(extract(files[:1]).read(), extract(IMAGES[:1]).read(), atol=1e-5)


@pytest.mark.slow
def test_a_broken_image_is_named_and_costs_no_earlier_work(extract, files):
    good = files[17].read_bytes()
    files[17].write_bytes(good[:50])
    with pytest.raises(InputError, match=re.escape(str(files[17]))):
        extract(files)
    files[17].write_bytes(good)
    resumed = extract(files)
    assert resumed.computed == 23 - 12  # One batch of 4 was on the devices, and one being read.
    assert_allclose(resumed.read(), extract(IMAGES).read(), atol=1e-5)
    files[3].unlink()
    with pytest.raises(InputError, match=re.escape(str(files[3]))):
        extract(files)


@pytest.mark.slow
def test_a_damaged_part_is_computed_again(extract, tmp_path, monkeypatch):
    monkeypatch.setattr(features, "_PART_ROWS", 8)
    whole = extract(IMAGES).read()
    parts = sorted(tmp_path.glob("cache/*/*.npz"))
    assert len(parts) == 3
    parts[1].write_bytes(parts[1].read_bytes()[:200])
    mended = extract(IMAGES)
    assert mended.computed == 8
    assert_allclose(mended.read(), whole, atol=1e-5)


@pytest.mark.slow
def test_a_full_cache_loses_the_oldest_parts_that_are_not_in_use(extract, tmp_path, monkeypatch):
    held = extract(IMAGES[:2])
    expected = held.read()
    for start in (2, 4, 6):
        extract(IMAGES[start : start + 2])
    gc.collect()
    parts = sorted(tmp_path.glob("cache/*/*.npz"))
    np.savez(own := parts[0].with_name("mine.npz"))
    for seconds, path in enumerate([own, *parts]):
        os.utime(path, (seconds, seconds))
    for room, left in ((3.5, [True, True, False, True]), (0, [True, True, False, False])):
        monkeypatch.setenv("OOD_JAX_CACHE_GB", str(room * parts[0].stat().st_size / 1e9))
        assert extract(IMAGES[2:4]).computed == 0
        assert [part.exists() for part in parts] == left
    assert own.exists()
    assert_array_equal(held.read(), expected)
    assert extract(IMAGES[:8]).computed == 4


@pytest.mark.slow
def test_memory_holds_neither_all_images_nor_all_features(extract, tmp_path, monkeypatch):
    monkeypatch.setattr(features, "_PART_ROWS", 64)
    images = np.random.default_rng(1).integers(0, 256, (3300, 2, 2, 3), np.uint8)
    peaks = []
    for rows in (slice(50), slice(50, 300), slice(300, None)):
        tracemalloc.start()
        extract(images[rows], batch_size=16)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # An image's features take 480 bytes, and its pixels 3,072.
    assert (peaks[2] - peaks[1]) / 2750 < 200


@pytest.mark.slow
@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (IMAGES / 255, {}, "uint8"),
        (IMAGES[..., :2], {}, "colour or grey"),
        (IMAGES[:0], {}, "no images"),
        (IMAGES, {"image_size": 8}, "image_size from 32"),
        (IMAGES, {"cache": "/dev/null/cache"}, "Cannot write features to /dev/null/cache"),
        (list(IMAGES), {}, "in one array"),
        ("one.png", {}, "a list of image files"),
    ],
)
def test_refusals(images, options, message, extract):
    with pytest.raises(InputError, match=message):
        extract(images, **options)
