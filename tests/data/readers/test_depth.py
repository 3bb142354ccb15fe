"""Images of 10, 12 or 14 bits in 16 keep their contrast, by one scale for a data set."""

import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image

from ood_jax.data.dataset import Dataset
from ood_jax.data.readers.images import deep_files, sources
from ood_jax.data.readers.images.folders import read_image_folder, read_shallow_folder
from ood_jax.data.readers.images.sources import ImageFiles, read_images
from ood_jax.data.readers.npz import read_npz
from ood_jax.errors import InputError

SIDE = 6


def png(values, **chunks):
    """Pillow cannot write 16-bit colour."""
    kind = {1: 0, 2: 4, 3: 2, 4: 6}[values.shape[2]]
    header = struct.pack(">IIBBBBB", SIDE, SIDE, 16, kind, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    content = b"\x89PNG\r\n\x1a\n"
    for name, body in {"IHDR": header, **chunks, "IDAT": rows, "IEND": b""}.items():
        named = name.encode() + body
        content += struct.pack(">I", len(body)) + named + struct.pack(">I", zlib.crc32(named))
    return content


def tiff(values, order="<", deflate=False, planar=False, bits=16):
    bands = values.shape[2]
    planes = np.moveaxis(values, 2, 0) if planar else [values]
    strips = [plane.astype(f"{order}u2").tobytes() for plane in planes]
    if bits == 12:
        strips = [bytes.fromhex("".join(f"{value:03x}" for value in values.ravel()))]
    strips = [zlib.compress(strip) if deflate else strip for strip in strips]
    sizes, body, entries = [len(strip) for strip in strips], b"".join(strips), b""
    tags = {256: [SIDE], 257: [SIDE], 258: [bits] * bands, 259: [8 if deflate else 1]}
    tags |= {262: [1 if bands == 1 else 2], 273: np.cumsum([8, *sizes[:-1]]), 277: [bands]}
    for tag, numbers in (tags | {278: [SIDE], 279: sizes, 284: [1 + planar]}).items():
        packed = struct.pack(f"{order}{len(numbers)}H", *numbers)
        if len(packed) > 4:
            packed, body = struct.pack(f"{order}I", 8 + len(body)), body + packed
        entries += struct.pack(f"{order}HHI4s", tag, 3, len(numbers), packed)
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return head + body + struct.pack(f"{order}H", len(entries) // 12) + entries + bytes(4)


def pnm(values, most=65535, plain=False):
    kind = (2 if values.shape[2] == 1 else 3) + 3 * (not plain)
    text = " ".join(map(str, values.ravel())).encode()
    body = text if plain else values.astype(">u2").tobytes()
    return b"P%d\n# A comment\n%d %d\n%d\n" % (kind, SIDE, SIDE, most) + body


WRITERS = {
    "png": png,
    "tiff": tiff,
    "big-endian tiff": lambda values: tiff(values, ">"),
    "deflated tiff": lambda values: tiff(values, deflate=True),
    "deflated big-endian tiff": lambda values: tiff(values, ">", deflate=True),
    "pnm": pnm,
}


def images(bits, bands=1, seed=0):
    """A dark image, and one that reaches the top of the range."""
    values = np.random.default_rng(seed).integers(0, 2**bits, (2, SIDE, SIDE, bands))
    values[0] //= 5
    values[1, 0, 0] = 2**bits - 1
    return values.astype(np.uint16)


def expected(values, white, bands=3):
    """Rounding in whole numbers. No value lies halfway, since the white levels are odd."""
    levels = np.minimum((510 * values.astype(int) + white) // (2 * white), 255)
    return np.broadcast_to(levels, (*values.shape[:-1], bands))


def save(folder, contents, names=None):
    paths = [folder / str(name) for name in names or range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return paths


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("bands", [1, 3])
@settings(max_examples=8, derandomize=True, deadline=None)
@given(bits=st.sampled_from([8, 10, 12, 14]), seed=st.integers(0, 99))
def test_a_set_and_any_part_of_it_share_one_scale(tmp_path_factory, writer, bands, bits, seed):
    values = images(bits, bands, seed)
    paths = save(tmp_path_factory.mktemp("deep"), [*map(WRITERS[writer], values)])
    right = expected(values, 2**bits - 1)
    assert_array_equal(read_images(paths, SIDE), right)
    assert_array_equal(ImageFiles(np.array(paths), SIDE)[:1], right[:1])


@pytest.mark.parametrize("writer", WRITERS)
def test_all_sixteen_bits_are_scaled_by_their_whole_range(tmp_path, writer):
    paths = save(tmp_path, [*map(WRITERS[writer], grey := images(16))])
    assert_array_equal(read_images(paths, SIDE), expected(grey, 65535))
    paths = save(tmp_path, [*map(WRITERS[writer], colour := images(16, 3))])
    right = expected(colour, 65535) if writer == "pnm" else colour >> 8
    assert_array_equal(read_images(paths, SIDE), right)


def test_a_range_that_the_file_states_is_kept(tmp_path):
    dark = images(12)[0]
    for content in (pnm(dark, 4095), pnm(dark, 4095, plain=True), tiff(dark, bits=12)):
        assert_array_equal(read_images(save(tmp_path, [content]), SIDE)[0], expected(dark, 4095))
    paths = save(tmp_path, [pnm(dark, plain=True)])
    assert_array_equal(read_images(paths, SIDE)[0], expected(dark, 1023))


@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("opaque", [1023, 65535])
def test_opacity_does_not_set_the_scale(tmp_path, bands, opaque):
    values = images(10, bands)[1]
    alpha = np.full((SIDE, SIDE, 1), opaque)
    alpha[2, 3] = 0
    keyed = png(values, tRNS=values[2, 3].astype(">u2").tobytes())
    paths = save(tmp_path, [png(np.concatenate([values, alpha], axis=2)), keyed])
    right = np.where(alpha, expected(values, 1023), 255)
    assert_array_equal(read_images(paths, SIDE), [right, right])


def test_deep_colour_is_turned_upright(tmp_path):
    values, exif = images(10, 3)[1], Image.Exif()
    exif[0x0112] = 6
    paths = save(tmp_path, [png(values, eXIf=exif.tobytes()[6:])])
    assert_array_equal(read_images(paths, SIDE)[0], np.rot90(expected(values, 1023), -1))


@pytest.mark.parametrize(
    "write",
    [
        lambda values: tiff(values, deflate=True, planar=True),
        lambda values: tiff(values, planar=True),
        lambda values: pnm(values, plain=True),
    ],
)
def test_colour_whose_low_bytes_are_out_of_reach_is_refused(tmp_path, write):
    with pytest.raises(InputError, match="save it as a PNG"):
        read_images(save(tmp_path, [*map(write, images(10, 3))]), SIDE)


@pytest.mark.parametrize("kind", ["png", "tiff", "ppm", "jpeg", "bmp", "gif", "webp"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_eight_bit_files_are_known_by_their_headers_and_keep_their_values(tmp_path, kind, mode):
    Image.new(mode, (SIDE, SIDE), "#111").save(file := io.BytesIO(), kind)
    assert not deep_files.may_be_deep(io.BytesIO(file.getvalue()))
    paths = save(tmp_path, [file.getvalue(), png(images(10)[1])])
    assert ImageFiles.of(paths[:1], SIDE).notes == ()
    assert_array_equal(read_images(paths, SIDE)[0], Image.open(file).convert("RGB"))


@pytest.mark.parametrize("lazy", [False, True])
def test_folders_say_their_scale_and_take_a_stated_one(tmp_path, lazy):
    save(tmp_path, [*map(png, values := images(12))], ["a/cat/1.png", "a/dog/1.png"])
    for stated, white, said in ((None, 4095, "fit in 12 bits"), (2001, 2001, "up to 4,095")):
        for found in (
            read_image_folder(tmp_path, image_size=SIDE, lazy=lazy, white_level=stated),
            read_shallow_folder(str(tmp_path / "a"), SIDE, stated),
        ):
            assert_array_equal(found.x[np.array([0])], expected(values[:1], white))
            assert said in found.notes[0]
    with pytest.raises(InputError, match="4095 for 12 bits"):
        read_image_folder(tmp_path, white_level=12)


def test_one_bright_image_anywhere_sets_the_scale_and_the_loss_is_told(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_SAMPLE", 2)
    for at in range(5):
        contents = [png(images(16 if row == at else 10)[1]) for row in range(5)]
        files = ImageFiles.of(save(tmp_path, contents), SIDE)
        assert files.white_level == 65535
        assert at in (0, 3) or "at most 5 of 256 grey levels" in files.notes[1]


def test_fingerprints_follow_the_scale(tmp_path):
    paths = save(tmp_path, [*map(png, images(12))])
    whole, alone = ImageFiles.of(paths, SIDE), ImageFiles.of(paths[:1], SIDE)
    assert whole[:1].fingerprints() == whole.fingerprints()[0] != alone.fingerprints()
    assert (
        ImageFiles.of(paths[:1], SIDE, white_level=4095).fingerprints() == whole[:1].fingerprints()
    )


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_arrays_read_as_files_do(tmp_path, bits):
    values, path = images(bits), tmp_path / "data.npz"
    right = expected(values, 2**bits - 1, bands=1).astype(np.uint8)
    for x in (values, values[..., 0], values.astype(">u2")):
        assert_array_equal(Dataset.from_arrays(x, [0, 1]).x, right, strict=True)
    for key, x in (("x", np.moveaxis(values, 3, 1)), ("images", values[..., 0].astype(np.int32))):
        np.savez(path, **{f"{key}_train": x[:1], f"{key}_test": x[1:]}, y_train=[0], y_test=[1])
        assert_array_equal(read_npz(path).x, right, strict=True)
    np.savez(path, x=values, y=[0, 1])
    assert_array_equal(read_npz(path, white_level=65535).x, expected(values, 65535, bands=1))


@pytest.mark.parametrize("shape", [(2, 36), (2, 36, 1), (2, 12, 3)])
def test_uint16_ids_are_no_images(shape):
    ids = images(12).reshape(shape)
    assert_array_equal(Dataset.from_arrays(ids, [0, 1]).x, ids.astype(np.int32), strict=True)
