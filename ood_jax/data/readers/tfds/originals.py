"""The formats in which MNIST, CIFAR-10 and Omniglot are published. Nothing is unpacked to disk."""

import contextlib
import gzip
import io
import pathlib
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ood_jax.errors import InputError

CIFAR_BATCHES = {
    "train": [f"data_batch_{number}.bin" for number in range(1, 6)],
    "test": ["test_batch.bin"],
}
OMNIGLOT_SIDE = 105
# The first number is the character's, over all alphabets. The second is the drawer's.
OMNIGLOT_PATH = re.compile(r"[^/]+/([^/]+)/character(\d+)/(\d+)_(\d+)\.png")

Labelled = tuple[np.ndarray, np.ndarray]  # Images [N, H, W] or [N, H, W, 3], and labels [N].


class Drawing(NamedTuple):
    png: bytes
    alphabet: str
    character: int  # Within the alphabet, from 0.
    number: int
    drawer: int  # From 0.


def read_idx_pair(images_path: pathlib.Path, labels_path: pathlib.Path) -> Labelled:
    """One split of MNIST or Fashion-MNIST."""
    images, labels = _read_idx(images_path, (28, 28)), _read_idx(labels_path, ())
    with _blaming(labels_path):
        if len(labels) != len(images):
            raise ValueError(f"{len(labels):,} labels for {len(images):,} images")
        _check_labels(labels, 10)
    return images, labels


def read_cifar10(path: pathlib.Path) -> tuple[dict[str, Labelled], list[str]]:
    """The splits of the binary version, and the class names."""
    with _blaming(path), gzip.open(path) as stream:
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            members = {
                pathlib.PurePosixPath(member.name).name: file.read()
                for member in archive
                if member.isfile() and (file := archive.extractfile(member))
            }
        stream.read()  # gzip checks its checksum only at the end.
        names = members["batches.meta.txt"].decode().split()
        splits = {}
        for split, batches in CIFAR_BATCHES.items():
            # A row is a label, then the red, green and blue planes.
            rows = np.concatenate(
                [np.frombuffer(members[name], np.uint8).reshape(-1, 3073) for name in batches]
            )
            _check_labels(rows[:, 0], len(names))
            splits[split] = rows[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), rows[:, 0]
    return splits, names


def read_omniglot(path: pathlib.Path) -> list[Drawing]:
    """The drawings of one archive, in the order of their paths."""
    from PIL import Image

    drawings = []
    with _blaming(path), zipfile.ZipFile(path) as archive:
        for name in sorted(archive.namelist()):
            if match := OMNIGLOT_PATH.fullmatch(name):
                png = archive.read(name)
                if Image.open(io.BytesIO(png)).size != (OMNIGLOT_SIDE, OMNIGLOT_SIDE):
                    raise ValueError(f"{name} is not {OMNIGLOT_SIDE} pixels square")
                character, number, drawer = map(int, match.groups()[1:])
                drawings.append(Drawing(png, match[1], character - 1, number, drawer - 1))
        if not drawings:
            raise ValueError("no FOLDER/ALPHABET/characterNN/NNNN_NN.png")
    return drawings


def _read_idx(path: pathlib.Path, row_shape: tuple[int, ...]) -> np.ndarray:
    with _blaming(path):
        content = gzip.decompress(path.read_bytes())
        header = struct.Struct(f">{2 + len(row_shape)}I")
        magic, rows, *shape = header.unpack_from(content)
        if magic != 0x801 + len(row_shape) or tuple(shape) != row_shape or not rows:
            raise ValueError("wrong idx header")
        return np.frombuffer(content, np.uint8, offset=header.size).reshape(rows, *shape)


def _check_labels(labels: np.ndarray, classes: int) -> None:
    if labels.max() >= classes:
        raise ValueError(f"label {labels.max()} of {classes} classes")


@contextlib.contextmanager
def _blaming(path: pathlib.Path) -> Iterator[None]:
    unpacking = (EOFError, struct.error, tarfile.TarError, zipfile.BadZipFile, zlib.error)
    try:
        yield
    except (OSError, KeyError, ValueError, *unpacking) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged or another file ({cause}). Replace it.") from None
