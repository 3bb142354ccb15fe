"""Arrays on disk equal those in memory, and what is remembered of files goes when they change."""

import hashlib
import os

import numpy as np
import pytest
from PIL import Image

from ood_jax.data import ImageFiles
from ood_jax.data.readers import stored
from ood_jax.data.readers.images import pixels
from ood_jax.errors import InputError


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
