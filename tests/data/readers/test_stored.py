"""Arrays on disk equal those in memory, and what is remembered of files goes when they change."""

import hashlib
import os
import shutil
import tracemalloc
import types

import numpy as np
import pytest
from PIL import Image

from ood_jax.data import ImageFiles, read_npz, stored
from ood_jax.data.floor import without_small
from ood_jax.data.readers import archives
from ood_jax.data.readers.images import pixels
from ood_jax.errors import InputError
from ood_jax.on_disk import OnDisk
from ood_jax.studies.shared.sources import Columns, read_source


def sha256(array):
    return hashlib.sha256(array.tobytes()).hexdigest()


@pytest.fixture
def images(tmp_path, monkeypatch):
    """Ten files of one size, their pixels, and a list that grows with each decoding."""
    monkeypatch.setattr(stored, "BLOCK_BYTES", 3 * 48)
    expected = np.random.default_rng(0).integers(0, 256, (10, 4, 4, 3), np.uint8)
    paths = [tmp_path / f"{row}.bmp" for row in range(10)]
    for image, path in zip(expected, paths, strict=True):
        Image.fromarray(image).save(path)
    decoded, decode = [], pixels.decode
    monkeypatch.setattr(pixels, "decode", lambda *a, **k: decoded.append(a) or decode(*a, **k))
    return paths, expected, decoded


@pytest.mark.parametrize("first", ["checksum", "load"])
def test_one_pass_gives_the_arrays_checksum_to_later_readers(images, first):
    paths, expected, decoded = images
    assert ImageFiles.of(paths, 4).checksum(may_read=False) is None
    assert not decoded
    getattr(ImageFiles.of(paths, 4), first)()
    assert ImageFiles.of(paths, 4).checksum(may_read=False) == sha256(expected)
    assert ImageFiles.of(paths, 4).checksum() == sha256(expected)
    assert len(decoded) == 10
    for other in ImageFiles.of(paths, 5), ImageFiles.of(paths, 4, (0.5, 1)):
        assert other.checksum() == sha256(np.asarray(other)) != sha256(expected)


def test_a_swap_that_keeps_sizes_and_times_changes_the_checksum(images):
    paths, expected, _ = images
    for path in paths:
        os.utime(path, ns=(0, 0))
    files = ImageFiles.of(paths, 4)
    files.checksum()
    for path, content in zip(paths, [paths[1].read_bytes(), paths[0].read_bytes()], strict=False):
        path.write_bytes(content)
        os.utime(path, ns=(0, 0))
    assert files.checksum() == sha256(expected[[1, 0, *range(2, 10)]])


def test_the_checksum_names_the_broken_files_of_every_block(images):
    paths, _, _ = images
    paths[0].write_bytes(b"")
    paths[9].unlink()
    for _ in range(2):
        with pytest.raises(InputError, match=r"read 2 of 10 images.*0\.bmp.*9\.bmp"):
            ImageFiles.of(paths, 4).checksum()


def test_a_cache_that_cannot_be_written_costs_no_second_pass(images, monkeypatch):
    paths, expected, decoded = images
    monkeypatch.setenv("XDG_CACHE_HOME", str(paths[0]))
    np.testing.assert_array_equal(ImageFiles.of(paths, 4).load(), expected)
    assert (ImageFiles.of(paths, 4).checksum(), len(decoded)) == (sha256(expected), 10)


def test_a_file_that_changes_after_the_checksum_stops_the_streaming(images):
    paths, expected, _ = images
    (files := ImageFiles.of(paths, 4)).checksum()
    paths[3].write_bytes(paths[4].read_bytes())
    np.testing.assert_array_equal(files.read(np.array([4, 2])), expected[[4, 2]])
    with pytest.raises(InputError, match=r"3\.bmp changed"):
        files.read(np.array([2, 3]))


@pytest.fixture
def _all_is_large(monkeypatch):
    monkeypatch.setattr(stored, "LAZY_BYTES", 0)
    monkeypatch.setattr(stored, "BLOCK_BYTES", 200)


def save_folder(path, **arrays):
    path.mkdir()
    for key, array in arrays.items():
        np.save(path / key, array)


def ramp(shape, dtype, last=None):
    """Values from 2 to 200, of which only the very last may decide how all are read."""
    x = (np.arange(np.prod(shape)) % 199 + 2).astype(dtype)
    x[-1] = x[-1] if last is None else last
    return x.reshape(shape)


WRITERS = {"stored": np.savez, "compressed": np.savez_compressed, "folder": save_folder}
ARRAYS = {
    "grey": ("images", ramp((12, 5, 6), "u1"), "uint8"),
    "channels first": ("images", ramp((12, 3, 5, 5), "i8"), "uint8"),
    "ten bits": ("images", ramp((12, 5, 6), ">u2", 1000), "uint8"),
    "twelve bits in int32": ("images", ramp((12, 5, 6, 1), "i4", 4000), "uint8"),
    "whole floats": ("images", ramp((12, 5, 6), "f4"), "uint8"),
    "a fraction": ("images", ramp((12, 5, 6), "f8", 0.5), "float32"),
    "a negative pixel": ("images", ramp((12, 5, 6), "i2", -1), "float32"),
    "features": ("x", ramp((12, 9), "f8", np.nan), "float32"),
    "tokens": ("x", ramp((12, 9), "i8"), "int32"),
    "wide integers": ("x", ramp((12, 9), "i8", 2**31), "float32"),
    "one column": ("x", ramp((12,), "f2"), "float32"),
}


@pytest.mark.usefixtures("_all_is_large")
@pytest.mark.parametrize(
    ("name", "kind"),
    [*((name, "stored") for name in ARRAYS), ("ten bits", "compressed"), ("features", "folder")],
)
def test_arrays_on_disk_are_read_as_those_in_memory(tmp_path, name, kind):
    key, x, dtype = ARRAYS[name]
    path = tmp_path / ("data" if kind == "folder" else "data.npz")
    columns = {key: x, "y": np.arange(12) % 2, "env": np.arange(12) // 5}
    parts = {"train": slice(7), "test": slice(7, None)}
    WRITERS[kind](path, **{f"{s}_{k}": v[parts[s]] for k, v in columns.items() for s in parts})
    eager, lazy = (read_source(str(path), Columns(), image_size=8, lazy=b) for b in (False, True))
    assert isinstance(lazy.x, OnDisk)
    assert (lazy.x.shape, lazy.x.dtype, eager.x.dtype) == (eager.x.shape, dtype, dtype)
    np.testing.assert_equal(vars(lazy) | {"x": np.asarray(lazy.x)}, vars(eager))
    assert lazy.x.checksum() == sha256(eager.x)
    rows = np.array([11, 0, 6, 7, 8, 0])
    np.testing.assert_array_equal(lazy.x.read(rows), eager.x[rows])
    for chosen in (rows, np.arange(12) > 5):
        assert lazy.take(chosen).x.checksum() == sha256(eager.x[chosen])
    assert without_small(lazy, 3).dataset.x.checksum() == sha256(eager.x[:10])


@pytest.mark.usefixtures("_all_is_large")
def test_bad_values_and_damage_are_refused_before_any_row_is_asked_for(tmp_path):
    path, y = tmp_path / "data.npz", np.arange(600) % 2
    for x in (ramp((600, 9), "f8", 1e300), ramp((600, 3, 3), "f4", np.nan)):
        np.savez(path, x=x, y=y)
        with pytest.raises(InputError, match=r"hold (inf|nan) in row 599,"):
            read_npz(path, lazy=True)
    np.savez(path, x=ramp((600, 5, 5), "u1"), y=y)
    opened, content = read_npz(path, lazy=True), bytearray(path.read_bytes())
    content[14000] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="x is damaged"):
        read_npz(path, lazy=True)
    with pytest.raises(InputError, match="changed while it was read"):
        opened.x.read(np.array([0]))


@pytest.mark.usefixtures("_all_is_large")
def test_what_cannot_be_read_by_rows_is_loaded_if_it_fits(tmp_path, monkeypatch):
    path, x, y = tmp_path / "data.npz", ramp((12, 9), "f4"), np.arange(12) % 2
    np.savez(path, x=np.asfortranarray(x), y=y)
    np.testing.assert_array_equal(read_npz(path, lazy=True).x, x)
    np.savez_compressed(path, x=x, y=y)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=100))
    assert read_npz(path, lazy=True).x.tolist() == x.tolist()
    monkeypatch.setattr(archives, "available_memory", lambda: 100)
    with pytest.raises(InputError, match=r"is compressed.*XDG_CACHE_HOME"):
        read_npz(path, lazy=True)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["stored", "compressed"])
def test_reading_and_hashing_an_array_hold_little_of_it(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(stored, "LAZY_BYTES", 2**20)
    monkeypatch.setattr(stored, "BLOCK_BYTES", 2**19)
    x = np.zeros((2000, 4000), np.float32)
    WRITERS[kind](tmp_path / "data.npz", x=x, y=np.arange(2000) % 2)
    tracemalloc.start()
    checksum = read_npz(tmp_path / "data.npz", lazy=True).x.checksum()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (checksum, peak < x.nbytes / 4) == (sha256(x), True)
