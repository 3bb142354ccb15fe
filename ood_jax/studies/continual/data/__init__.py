"""The labelled rows that a config names, split and ready for a stream.

`order` decides which classes or domains come first, from what `periods` reads in their names.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.random import Generator

from ood_jax import data
from ood_jax.data.floor import without_small
from ood_jax.data.readers.images.folders import read_shallow_folder
from ood_jax.data.readers.images.pixels import channels_last
from ood_jax.data.readers.images.sources import ImageArray
from ood_jax.data.splits import TEST, TRAIN, VALIDATION
from ood_jax.data.tables.encoder import one_hot_columns
from ood_jax.errors import InputError, some
from ood_jax.studies.continual.config import Config
from ood_jax.studies.continual.data.order import stream_order
from ood_jax.studies.shared.inspection import overview
from ood_jax.studies.shared.sources import Columns, read_classes

_VALIDATION_FRACTION, _FILE_SIZE, _DARK = 0.1, 32, 32


class Loaded(NamedTuple):
    """The rows, the names of their "classes" and "domains", and what the user should know."""

    rows: data.Labelled
    names: dict[str, list[str]]
    notes: list[str]
    overview: dict[str, Any] | None


class Groups(NamedTuple):
    """`what` they are, "classes" or "domains"; each row's position among them, [N]; their names."""

    what: str
    codes: np.ndarray
    names: list[str]

    @classmethod
    def of(cls, what: str, codes: np.ndarray, names: Sequence[str]) -> Self:
        """Those that have rows."""
        present, codes = np.unique(codes, return_inverse=True)
        return cls(what, codes.astype(np.int32), [names[code] for code in present])


def load(config: Config) -> Loaded:
    """The rows, with the classes or domains that make the tasks numbered in the stream's order."""
    dataset = _dataset(config)
    if dataset.class_names is None:
        raise InputError("The data has quantities as its targets, and a stream needs classes.")
    as_read = overview(dataset)
    small: dict[str, int] = {}
    if config.scenario == "domain" and len(dataset.env_names) > 1:
        dataset, small, note = without_small(dataset, config.min_rows, "domain")
        if len(dataset.env_names) < 2:
            raise InputError(f"One domain is left, and a stream of domains needs two. {note}")
    random, notes = np.random.default_rng(config.data_seed), [*dataset.notes]
    names = dataset.class_names or ()
    if config.classes is not None:
        if config.classes > len(names):
            raise InputError(f"classes is {config.classes:,}, and the data has {len(names):,}.")
        kept = random.permutation(len(names))[: config.classes]
        dataset = dataset.take(np.flatnonzero(np.isin(dataset.y, kept)))
        notes.append(f"{config.classes:,} of the {len(names):,} classes were picked at random.")
    classes = Groups.of("classes", dataset.y, names)
    domains = Groups.of("domains", dataset.env, dataset.env_names)
    cells = classes.codes.astype(int) * len(domains.names) + domains.codes
    given = np.full(len(cells), TRAIN) if dataset.split is None or config.resplit else dataset.split

    if config.scenario == "domain" and len(domains.names) > 1:
        domains = _in_order(config, domains, given, small, notes)
    elif config.scenario != "domain" or config.permute != "per_task":
        classes = _in_order(config, classes, given, small, notes)
    elif config.task_order:
        raise InputError("task_order names classes or domains, and these tasks are permutations.")
    if config.env and config.scenario != "domain":
        notes.append("The tasks are groups of classes. To stream by env, set scenario=domain.")

    train, validation, test = _split(config, given, cells, random, notes)
    fix = "Set resplit=true." if given.any() else "They are too small; merge or remove them."
    for groups in (classes, domains) if config.scenario == "domain" else (classes,):
        for part, rows in (("training", train), ("test", test)):
            if len(lacking := np.setdiff1d(groups.codes, groups.codes[rows])):
                own = some(groups.names[code] for code in lacking)
                raise InputError(f"These {groups.what} have no {part} rows: {own}. {fix}")
    if config.neurons > 1 and not len(validation):
        raise InputError("The classes are too small to spare rows on which to select a neuron.")
    x = _inputs(config, dataset, train, notes)
    labelled = data.Labelled(x, classes.codes, domains.codes, train, validation, test)
    return Loaded(labelled, {"classes": classes.names, "domains": domains.names}, notes, as_read)


def _in_order(
    config: Config, groups: Groups, split: np.ndarray, small: dict[str, int], notes: list[str]
) -> Groups:
    left_out = {name.casefold() for name in small}
    given = [n for n in _given_order(config, groups.what) if n.casefold() not in left_out]
    # A split may be listed after all training rows, which breaks up the runs of a period.
    order, why = stream_order(groups.names, groups.codes[split == TRAIN], groups.what, given)
    names = [groups.names[at] for at in order]
    if not config.shuffle_tasks:
        notes.append(f"The {groups.what} come {why}: {some(names, 12)}.")
    return Groups(groups.what, np.argsort(order).astype(np.int32)[groups.codes], names)


def _split(
    config: Config, given: np.ndarray, cells: np.ndarray, random: Generator, notes: list[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The training, validation and test rows. Those that are not given are drawn from each cell."""
    split = given.copy()
    if split.any() and TEST not in split:
        split[split == VALIDATION] = TEST
        notes.append("The data has no test split, so its validation split is used as one.")
    if TEST not in split:
        split[_share_of_each(cells, split == TRAIN, config.test_fraction, random)] = TEST
        notes.append(f"{config.test_fraction:.0%} of each class, at random, are the test split.")
    if config.neurons > 1 and VALIDATION not in split:
        split[_share_of_each(cells, split == TRAIN, _VALIDATION_FRACTION, random)] = VALIDATION
        notes.append("A tenth of each class's training rows validate, and no learner sees them.")
    train, validation, test = (
        np.flatnonzero(split == part).astype(np.int32) for part in (TRAIN, VALIDATION, TEST)
    )
    if len(validation) and config.neurons < 2:
        notes.append(f"Nothing is selected, so the {len(validation):,} validation rows are unused.")
        validation = validation[:0]
    return train, validation, test


def _given_order(config: Config, dealt: str) -> tuple[str, ...]:
    """`task_order`, or the order that a DataFrame's column of ordered categories declares."""
    if config.task_order or not isinstance(config.data, pd.DataFrame):
        return config.task_order
    columns = config.env if dealt == "domains" else [config.label]
    wanted = [str(name).casefold() for name in columns]
    for name, column in config.data.items():
        if [str(name).casefold()] == wanted and getattr(column.dtype, "ordered", False):
            used = column.cat.remove_unused_categories().cat.categories
            # Numbers and dates are spelt anew by the reader, and show their order anyway.
            if all(isinstance(value, str) for value in used):
                return (*used, "missing") if dealt == "domains" and column.hasnans else tuple(used)
    return ()


def _dataset(config: Config) -> data.Dataset:
    source, columns, size = config.data, Columns.of(config), config.image_size or _FILE_SIZE
    if source is None and config.made_up_digits:
        return data.segment_digits()
    if source is None:
        try:
            return read_classes("mnist", columns, 28)
        except InputError as error:
            raise InputError(
                f"{error} Or set data to your own .npz, image folder or table."
            ) from None
    if (found := read_shallow_folder(source, size, config.white_level)) is None:
        return read_classes(source, columns, size)
    columns.refuse("an image folder")
    if found.labels is None:
        raise InputError(f"The images in {source} need a folder for each class.")
    env = np.zeros_like(found.labels)
    return data.Dataset(found.x, found.labels, env, ("data",), found.classes, notes=found.notes)


def _share_of_each(
    cells: np.ndarray, is_free: np.ndarray, share: float, random: Generator
) -> np.ndarray:
    """Rows that make this share of each cell's free ones: at least one of two, and never all."""
    rows = random.permutation(np.flatnonzero(is_free))
    rows = rows[np.argsort(cells[rows], kind="stable")]
    sizes = np.bincount(cells[rows])
    ranks = np.arange(len(rows)) - (np.cumsum(sizes) - sizes)[cells[rows]]
    return rows[ranks < np.minimum(np.rint(share * sizes).clip(1), sizes - 1)[cells[rows]]]


def _inputs(config: Config, dataset: data.Dataset, train: np.ndarray, notes: list[str]) -> Any:
    x = np.asarray(dataset.x)
    if x.ndim in (3, 4):
        x = x[..., None] if x.ndim == 3 else channels_last(x, notes)
    if x.ndim == 4 and config.image_size and x.shape[1:3] != (config.image_size,) * 2:
        x = ImageArray(x, config.image_size).read(np.arange(len(x)))[..., : x.shape[-1]]
    if x.dtype == np.uint8 and not config.scale:
        if x.max() < _DARK:
            raise InputError(
                f"uint8 is read as grey levels up to 255, and the largest here is {x.max()}. Set "
                "scale=true."
            )
        return x
    x = x.astype(np.float32, copy=False)
    if dataset.categories is not None:
        x = one_hot_columns(x, dataset.categories)
    if (is_missing := np.isnan(x).reshape(len(x), -1).any(axis=1)).any():
        raise InputError(
            f"{is_missing.sum():,} of {len(x):,} rows hold NaN or a missing number. Fill or remove "
            "them, or ignore that column."
        )
    if config.scale or dataset.categories is not None:
        low, span = x[train].min(axis=0), np.ptp(x[train], axis=0)
        notes.append("Each input was scaled to [0, 1] by its range in all tasks' training rows.")
        return ((x - low) / np.where(span > 0, span, 1)).clip(0, 1)
    bounded = ("gls", "threshold", "background", "random_features")
    needy = [name for name in config.learners if name.startswith(bounded)]
    if needy and not 0 <= x.min() <= x.max() <= 1:
        raise InputError(
            f"{needy[0]} needs values from 0 to 1, and the inputs go from {x.min():g} to "
            f"{x.max():g}. Set scale=true, or give images as uint8."
        )
    return x
