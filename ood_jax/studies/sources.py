"""A `Dataset`, from wherever a config's `data` points."""

import os
import pathlib
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ood_jax import data
from ood_jax.data.tables import is_table
from ood_jax.data.tfds import is_prepared_folder
from ood_jax.data.wilds import wilds_name
from ood_jax.errors import InputError
from ood_jax.studies.values import convert

_TFDS_NAME = re.compile(r"[A-Za-z]\w*(/[\w.-]+)?(:[\d.*]+)?")


class Columns(NamedTuple):
    """The fields of a config that name a table's columns."""

    label: str | None = None
    env: tuple[str, ...] = ()
    split: str | None = None
    groups: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    image_column: str | None = None

    @classmethod
    def of(cls, config: Any) -> "Columns":
        return cls(**{name: getattr(config, name) for name in cls._fields if hasattr(config, name)})

    def refuse(self, kind: str, but: tuple[str, ...] = ()) -> None:
        """For a source that has no such columns."""
        for name, value in self._asdict().items():
            if value and name not in but:
                raise InputError(f"{name} names a column, so it does not apply to {kind}.")


def as_path(value: Any) -> Any:
    """A path as text, or None if it is empty. Any other value is kept."""
    return (os.fspath(value) or None) if isinstance(value, str | os.PathLike) else value


def as_source(value: Any, task: str, *, needs_env: bool = True) -> Any:
    """A config's `data` for `read_source`: as `as_path`, and a tuple of arrays as a `Dataset`."""
    if not isinstance(value, tuple | list):
        return as_path(value)
    if len(value) != 3 and (needs_env or len(value) != 2):
        forms = "(x, y, env)" if needs_env else "(x, y) or (x, y, env)"
        raise InputError(f"Arrays are given as {forms}, not {len(value)} of them.")
    return data.Dataset.from_arrays(*value, task=task)


def is_tabular(source: Any) -> bool:
    """Whether it is a table, in a file or in memory."""
    return is_table(source) if isinstance(source, str) else isinstance(source, pd.DataFrame)


def read_source(
    source: Any,
    columns: Columns,
    *,
    image_size: int,
    task: str = "auto",
    lazy: bool = False,
    needs_env: bool = True,
) -> data.Dataset:
    """Image files are resized to `image_size`, and with `lazy` they are left as an `ImageFiles`.

    With `needs_env`, a table must name its environments or mark its test rows.
    """

    def from_table(frame: pd.DataFrame, folder: pathlib.Path) -> data.Dataset:
        dataset = _table_dataset(frame, folder, columns, image_size, task, lazy)
        if needs_env and not columns.env and not columns.split:
            raise InputError(
                "Set env to the column that names each row's environment, or split to one that "
                f"marks the test rows. The columns are {', '.join(map(str, frame.columns))}."
            )
        return dataset

    if isinstance(source, data.Dataset):
        columns.refuse("arrays")
        return source
    if isinstance(source, pd.DataFrame):
        return from_table(source, pathlib.Path())
    if not isinstance(source, str):
        raise InputError(
            "data must be a path, a TFDS name, a Dataset, a DataFrame or (x, y, env), not a "
            f"{type(source).__name__}."
        )
    path = pathlib.Path(source).expanduser()
    keys: dict[str, Any] = {"label": columns.label, "env": ",".join(columns.env) or None}
    if path.suffix.casefold() == ".npz":
        columns.refuse("an .npz", but=("label", "env"))
        return data.read_npz(path, **keys, task=task)
    if is_table(path) or path.is_file():
        return from_table(data.read_table(path), path.parent)
    if wilds_name(path):
        columns.refuse("a WILDS folder", but=("split",))
        splits = convert("split", columns.split or "", tuple[str, ...])
        return data.read_wilds(path, image_size=image_size, splits=splits, lazy=lazy)
    if path.is_dir() and not is_prepared_folder(path):
        columns.refuse("an image folder")
        return data.read_image_folder(path, image_size=image_size, lazy=lazy)
    if not path.is_dir() and not _TFDS_NAME.fullmatch(source):
        raise InputError(f"There is no file or folder {path}.")
    columns.refuse("TFDS", but=("label", "env"))
    return data.read_tfds(source, **keys, image_size=image_size)


def read_classes(source: Any, columns: Columns, image_size: int) -> data.Dataset:
    """As `read_source`, for a study that needs no environments. Image files stay unread."""
    return read_source(
        source, columns, image_size=image_size, task="classification", lazy=True, needs_env=False
    )


def read_labelled_images(source: str, image_size: int) -> data.Dataset:
    """For a study that names no columns: an .npz, an image or WILDS folder, or a TFDS set."""
    path = pathlib.Path(source).expanduser()
    if path.is_file() and path.suffix.casefold() != ".npz":
        raise InputError(f"{path} is not an .npz, an image folder or a TFDS name.")
    return read_source(source, Columns(), image_size=image_size, task="classification")


def source_name(source: Any, dataset: data.Dataset) -> str:
    """What tables call the data."""
    if dataset.official:
        return dataset.official.name
    if not isinstance(source, str):
        return "data"
    path = pathlib.Path(source).expanduser().resolve()
    name = path.name.partition(".")[0] if path.is_file() else path.name
    return path.parent.name if name.casefold() == "metadata" else name


def _table_dataset(
    frame: pd.DataFrame,
    folder: pathlib.Path,
    columns: Columns,
    image_size: int,
    task: str,
    lazy: bool,
) -> data.Dataset:
    """A table's rows. Its paths of images start at the folder."""

    def read(paths: list[str]) -> Any:
        files = data.ImageFiles.of([folder / path for path in paths], image_size)
        return files if lazy else np.asarray(files)

    named = columns._asdict()
    images = (column, read) if (column := named.pop("image_column")) else None
    return data.table_dataset(frame, **named, task=task, images=images)
