"""MNIST, Fashion-MNIST, CIFAR-10 and Omniglot from their published files, in the order of those.

They are by LeCun, Cortes and Burges; Xiao, Rasul and Vollgraf (2017); Krizhevsky (2009); and Lake,
Salakhutdinov and Tenenbaum (2015). Features and classes have the names that TFDS gives them.
"""

import contextlib
import functools
import gzip
import io
import pathlib
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ood_jax.data.readers.images import pixels
from ood_jax.data.readers.tfds import downloads
from ood_jax.data.readers.tfds.cache import Contents, cached
from ood_jax.data.stored import allocate
from ood_jax.errors import InputError
from ood_jax.progress import progress_bar

CLOTHES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
_CIFAR_BATCHES = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]
# The first number is the character's, over all alphabets. The second is the drawer's.
_OMNIGLOT_PATH = re.compile(r"[^/]+/([^/]+)/character(\d+)/(\d+)_(\d+)\.png")


def read_published(dataset: str, root: pathlib.Path) -> Contents:
    """One of `downloads.PUBLICATIONS`, whose files are looked for and kept under `root`."""
    files = downloads.obtain(dataset, root)
    contents = cached(lambda: _DECODERS[dataset](*files), __name__, [dataset, *files.values()])
    notes = [
        f"The supplied {path.name} does not have the published checksum."
        for path, digest in sorted(files.items())
        if digest not in downloads.PUBLICATIONS[dataset].checksums
    ]
    return contents._replace(notes=tuple(notes))


def _mnist(classes: Sequence[str], *files: pathlib.Path) -> Contents:
    """From the images and the labels for training, and then those for testing."""
    images = [_idx(path, (28, 28)) for path in files[::2]]
    labels = [_idx(path, ()) for path in files[1::2]]
    for path, x, y in zip(files[1::2], images, labels, strict=True):
        with _blaming(path):
            if len(y) != len(x):
                raise ValueError(f"{len(y):,} labels for {len(x):,} images")
            _check_labels(y, classes)
    columns = {"label": np.concatenate(labels, dtype=np.int64)}
    sizes = {"train": len(images[0]), "test": len(images[1])}
    return Contents(np.concatenate(images)[..., None], columns, {"label": list(classes)}, sizes)


def _idx(path: pathlib.Path, row_shape: tuple[int, ...]) -> np.ndarray:
    with _blaming(path):
        content = gzip.decompress(path.read_bytes())
        header = struct.Struct(f">{2 + len(row_shape)}I")
        magic, rows, *shape = header.unpack_from(content)
        if magic != 0x801 + len(row_shape) or tuple(shape) != row_shape or not rows:
            raise ValueError("wrong idx header")
        return np.frombuffer(content, np.uint8, offset=header.size).reshape(rows, *shape)


def _cifar10(path: pathlib.Path) -> Contents:
    with _blaming(path), gzip.open(path) as stream:
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            members = {
                pathlib.PurePosixPath(member.name).name: file.read()
                for member in archive
                if member.isfile() and (file := archive.extractfile(member))
            }
        stream.read()  # gzip checks its checksum only at the end.
        classes = members["batches.meta.txt"].decode().split()
        # A row is a label, then the red, green and blue planes.
        parts = [np.frombuffer(members[n], np.uint8).reshape(-1, 3073) for n in _CIFAR_BATCHES]
        rows = np.concatenate(parts)
        _check_labels(rows[:, 0], classes)
    x = np.ascontiguousarray(rows[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
    sizes = {"train": len(rows) - len(parts[-1]), "test": len(parts[-1])}
    return Contents(x, {"label": rows[:, 0].astype(np.int64)}, {"label": classes}, sizes)


class _Drawing(NamedTuple):
    archive: pathlib.Path
    png: bytes
    alphabet: str
    character: int  # Within the alphabet, from 0.
    number: int
    drawer: int  # From 0.

    @property
    def label(self) -> str:
        return f"{self.alphabet}_{self.character}"

    def decode(self) -> np.ndarray:
        return pixels.decode(io.BytesIO(self.png), None, grey=True, upright=False)


def _omniglot(background: pathlib.Path, evaluation: pathlib.Path) -> Contents:
    train, test = _drawings(background), _drawings(evaluation)
    drawings = train + test
    x = allocate((len(drawings), 105, 105, 1), "Free some memory.")
    with progress_bar("Reading omniglot", len(x), "rows", shown=True) as bar:
        for row, reason in pixels.fill(x, drawings, _Drawing.decode, bar.update).items():
            with _blaming(drawings[row].archive):
                raise ValueError(f"a drawing of {drawings[row].label}: {reason}")
    by_number = sorted(drawings, key=lambda drawing: drawing.number)
    labels = {label: i for i, label in enumerate(dict.fromkeys(d.label for d in by_number))}
    alphabets, alphabet = np.unique([d.alphabet for d in drawings], return_inverse=True)
    columns = {
        "alphabet": alphabet,
        "alphabet_char_id": np.array([drawing.character for drawing in drawings]),
        "drawer": np.array([drawing.drawer for drawing in drawings]),
        "label": np.array([labels[drawing.label] for drawing in drawings]),
    }
    names = {"alphabet": alphabets.tolist(), "label": list(labels)}
    return Contents(x, columns, names, {"train": len(train), "test": len(test)})


def _drawings(path: pathlib.Path) -> list[_Drawing]:
    """Those of one archive, in the order of their paths."""
    drawings = []
    with _blaming(path), zipfile.ZipFile(path) as archive:
        for name in sorted(archive.namelist()):
            if match := _OMNIGLOT_PATH.fullmatch(name):
                character, number, drawer = map(int, match.groups()[1:])
                png = archive.read(name)
                drawings.append(_Drawing(path, png, match[1], character - 1, number, drawer - 1))
        if not drawings:
            raise ValueError("no FOLDER/ALPHABET/characterNN/NNNN_NN.png")
    return drawings


def _check_labels(labels: np.ndarray, classes: Sequence[str]) -> None:
    if labels.max() >= len(classes):
        raise ValueError(f"label {labels.max()} of {len(classes)} classes")


@contextlib.contextmanager
def _blaming(path: pathlib.Path) -> Iterator[None]:
    unpacking = (EOFError, struct.error, tarfile.TarError, zipfile.BadZipFile, zlib.error)
    try:
        yield
    except (OSError, KeyError, ValueError, *unpacking) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged or another file ({cause}). Replace it.") from None


_DECODERS: dict[str, Callable[..., Contents]] = {
    "mnist": functools.partial(_mnist, "0123456789"),
    "fashion_mnist": functools.partial(_mnist, CLOTHES.split(",")),
    "cifar10": _cifar10,
    "omniglot": _omniglot,
}
