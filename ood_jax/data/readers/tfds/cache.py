"""A prepared folder's contents as arrays, kept in that folder because decoding it is slow."""

import contextlib
import dataclasses
import importlib.metadata
import json
import pathlib
import uuid
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from ood_jax.digests import file_digest, source_digest

PREFIX = "ood_jax_cache"


@dataclasses.dataclass(frozen=True)
class Contents:
    """N rows, split after split.

    Attributes:
        x: The inputs [N, ...].
        columns: Every feature with one value a row, [N].
        class_names: For the columns that are class labels, what their numbers stand for.
        split_sizes: The rows of each split.
        label: The column that the dataset names as its target.
        resized: The side to which images of mixed sizes were brought.
        notes: What the user should know.
    """

    x: np.ndarray
    columns: dict[str, np.ndarray]
    class_names: dict[str, list[str]]
    split_sizes: dict[str, int]
    label: str | None
    resized: int | None
    notes: list[str]


def load(folder: pathlib.Path, size: int, white_level: int | None = None) -> Contents | None:
    """What `save` kept, unless it is damaged or the folder or the stated level has changed."""
    for resized in (None, size):
        # Whatever is wrong with a cache, decoding again puts it right.
        with (
            contextlib.suppress(Exception),
            _path(folder, resized).open("rb") as file,
            np.load(file) as archive,
        ):
            about = json.loads(archive["about"].tobytes())
            if about.pop("stamp") == _stamp(folder, white_level):
                columns = {key: archive[f"arr_{i}"] for i, key in enumerate(about.pop("columns"))}
                return Contents(archive["x"], columns, **about)
    return None


def save(folder: pathlib.Path, contents: Contents, white_level: int | None = None) -> None:
    """Keeps the contents, if the folder can be written to."""
    about: dict[str, Any] = vars(contents) | {"columns": list(contents.columns)}
    x = about.pop("x")
    with contextlib.suppress(OSError), replacing(_path(folder, contents.resized)) as file:
        text = json.dumps(about | {"stamp": _stamp(folder, white_level)}).encode()
        np.savez(file, *contents.columns.values(), x=x, about=np.frombuffer(text, np.uint8))


@contextlib.contextmanager
def replacing(path: pathlib.Path) -> Iterator[IO[bytes]]:
    """A file that takes its name only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _path(folder: pathlib.Path, resized: int | None) -> pathlib.Path:
    return folder / (f"{PREFIX}_{resized}px.npz" if resized else f"{PREFIX}.npz")


def _stamp(folder: pathlib.Path, white_level: int | None) -> list:
    files = sorted(file for file in folder.iterdir() if not file.name.startswith((PREFIX, ".")))
    decoder = source_digest(
        "ood_jax.data.readers.tfds.records",
        "ood_jax.data.readers.images.pixels",
        "ood_jax.data.depth",
    )
    contents = ([file.name, file_digest(file)] for file in files if file.is_file())
    return [decoder, importlib.metadata.version("pillow"), int(white_level or 0), *contents]
