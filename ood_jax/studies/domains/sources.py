"""From a config's `data` and `recipe` to a `Dataset`."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from ood_jax import data
from ood_jax.errors import InputError
from ood_jax.studies.shared.sources import Columns, read_source

if TYPE_CHECKING:
    from ood_jax.studies.domains.config import Config

RECIPES: dict[str, Callable[[data.Dataset, int], data.Dataset]] = {
    "colored_domainbed": functools.partial(data.colored_mnist, recipe="domainbed"),
    "colored_irm": functools.partial(data.colored_mnist, recipe="irm"),
    "greyscale_irm": functools.partial(data.colored_mnist, recipe="irm", greyscale=True),
    "rotated": data.rotated_mnist,
}


def load(config: "Config") -> data.Dataset:
    """Reads the data and applies the recipe. A frozen backbone's image files stay on disk."""
    columns = Columns.of(config)
    if config.data is not None:
        lazy = config.is_frozen and not config.recipe
        dataset = read_source(
            config.data, columns, image_size=config.side, task=config.task, lazy=lazy
        )
    elif config.recipe:
        raise InputError("A recipe needs data: mnist, for TFDS's, or an .npz of the digits.")
    elif config.backbone is not None:
        raise InputError("A backbone needs images. Set data, such as a folder DOMAIN/CLASS/image.")
    else:
        columns.refuse("the made-up table, which is used when data is not set")
        dataset = data.spurious_table(config.data_seed)
    if config.task != "auto" and (config.task == "regression") != (dataset.class_names is None):
        raise InputError(f"task is {config.task}, which does not suit {dataset}.")
    return RECIPES[config.recipe](dataset, config.data_seed) if config.recipe else dataset
