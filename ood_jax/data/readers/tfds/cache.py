"""A data set's contents as arrays, which are kept on disk because decoding them is slow."""

import contextlib
import hashlib
import json
import pathlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ood_jax.data.readers import caches
from ood_jax.data.readers.images.pixels import decoder_digest
from ood_jax.errors import InputError
from ood_jax.files import cache_home, replacing


class Encoding(NamedTuple):
    """Inputs that stay in a prepared folder: their feature, and what decoding it gives."""

    key: str
    shape: tuple[int, ...]
    dtype: str
    white_level: int


class Contents(NamedTuple):
    """N rows, split after split.

    Attributes:
        x: The inputs [N, ...].
        columns: Every feature with one value a row, [N].
        class_names: For the columns that are class labels, what their numbers stand for.
        split_sizes: The rows of each split.
        label: The column that the dataset names as its target.
        resized: The side to which images of mixed sizes were brought.
        notes: What the user should know.
        encoding: If the inputs stay on disk, how to read them. The cache then holds none.
    """

    x: np.ndarray
    columns: dict[str, np.ndarray]
    class_names: dict[str, list[str]]
    split_sizes: dict[str, int]
    label: str | None = "label"
    resized: int | None = None
    notes: tuple[str, ...] = ()
    encoding: Encoding | None = None


def cached(decode: Callable[[], Contents], module: str, inputs: list, size: int = 0) -> Contents:
    """What `decode` gives, from the cache if it is there.

    Args:
        decode: Makes the contents.
        module: The name of the module that does so. An edit to it makes the cache stale.
        inputs: All else that decides the contents, such as the files' hashes, as JSON values.
        size: The side to which `decode` resizes images, if it finds that they differ in size.
    """
    key = hashlib.sha256(json.dumps([decoder_digest(module), inputs]).encode()).hexdigest()[:20]
    folder = cache_home("datasets")
    plain, resized = folder / f"{key}.npz", folder / f"{key}_{size}px.npz"
    if (contents := _load(plain) or _load(resized)) is None:
        contents = decode()
        with contextlib.suppress(InputError):  # Without a cache, it is only slower.
            _save(resized if contents.resized else plain, contents)
    caches.trim(folder.glob("*.npz"))
    return contents


def _load(path: pathlib.Path) -> Contents | None:
    caches.mark_used([path])
    # Whatever is wrong with an entry, decoding again puts it right.
    with contextlib.suppress(Exception), path.open("rb") as file, np.load(file) as archive:
        about = json.loads(archive["about"].tobytes())
        columns = {key: archive[f"arr_{i}"] for i, key in enumerate(about.pop("columns"))}
        about["encoding"] = about["encoding"] and Encoding(*about["encoding"])
        return Contents(archive["x"], columns, notes=tuple(about.pop("notes")), **about)
    return None


def _save(path: pathlib.Path, contents: Contents) -> None:
    about = contents._asdict() | {"columns": list(contents.columns)}
    del about["x"]
    text = np.frombuffer(json.dumps(about).encode(), np.uint8)
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, *contents.columns.values(), x=contents.x, about=text)
