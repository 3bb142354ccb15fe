"""From a config's `data` to a `Dataset`."""

import functools
import pathlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pandas as pd

from ood_jax import data
from ood_jax.data.tables import is_table
from ood_jax.data.tfds import is_prepared_folder
from ood_jax.errors import InputError
from ood_jax.studies.images import require_tfds_source

if TYPE_CHECKING:
    from ood_jax.studies.domains.config import Config

RECIPES: dict[str, Callable[[data.Dataset, int], data.Dataset]] = {
    "colored": functools.partial(data.colored_mnist, recipe="domainbed"),
    "colored_irm": functools.partial(data.colored_mnist, recipe="irm"),
    "greyscale_irm": functools.partial(data.colored_mnist, recipe="irm", greyscale=True),
    "rotated": data.rotated_mnist,
}
_COLUMNS = ("label", "env", "split", "groups", "ignore", "image_column")


def load(config: "Config") -> data.Dataset:
    """Reads the data and applies the recipe."""
    dataset = _read(config)
    if config.task != "auto" and (config.task == "regression") != (dataset.class_names is None):
        raise InputError(f"task is {config.task}, which does not suit {dataset}.")
    return RECIPES[config.recipe](dataset, config.data_seed) if config.recipe else dataset


def _read(config: "Config") -> data.Dataset:
    source = config.data
    if source is None:
        if config.recipe:
            raise InputError("A recipe needs data: mnist, for TFDS's, or an .npz of the digits.")
        _refuse_columns(config, "the made-up table, which is used when data is not set")
        return data.spurious_table(config.data_seed)
    if isinstance(source, data.Dataset):
        _refuse_columns(config, "arrays")
        return source
    if isinstance(source, pd.DataFrame):
        return _from_table(config, source, pathlib.Path())
    if not isinstance(source, str):
        raise InputError(
            "data must be a path, a TFDS name, a Dataset, a DataFrame or (x, y, env), not a "
            f"{type(source).__name__}."
        )
    path = pathlib.Path(source).expanduser()
    keys: dict[str, Any] = {"label": config.label, "env": ",".join(config.env) or None}
    if path.suffix.casefold() == ".npz":
        _refuse_columns(config, "an .npz", but=("label", "env"))
        return data.read_npz(path, **keys, task=config.task)
    if is_table(path) or path.is_file():
        return _from_table(config, data.read_table(path), path.parent)
    if path.is_dir() and not is_prepared_folder(path):
        _refuse_columns(config, "an image folder")
        return data.read_image_folder(path, size=config.image_size)
    require_tfds_source(source)
    _refuse_columns(config, "TFDS", but=("label", "env"))
    return data.read_tfds(source, **keys, size=config.image_size)


def _from_table(config: "Config", frame: pd.DataFrame, folder: pathlib.Path) -> data.Dataset:
    def read(paths: list[str]) -> Any:
        return data.read_images([folder / path for path in paths], config.image_size)

    dataset = data.table_dataset(
        frame,
        **{name: getattr(config, name) for name in (*_COLUMNS[:-1], "task")},
        images=(config.image_column, read) if config.image_column else None,
    )
    if not config.env and not config.split:
        raise InputError(
            "Set env to the column that names each row's environment, or split to one that marks "
            f"the test rows. The columns are {', '.join(map(str, frame.columns))}."
        )
    return dataset


def _refuse_columns(config: "Config", kind: str, but: tuple[str, ...] = ()) -> None:
    for name in _COLUMNS:
        if name not in but and getattr(config, name):
            raise InputError(f"{name} names a column, so it does not apply to {kind}.")
