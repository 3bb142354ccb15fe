"""The labelled rows that a config names, split and ready for a stream.

`order` decides which classes or domains come first, from what `periods` reads in their names.
`times` orders the rows themselves, `splits` holds some out, and `inputs` makes what learners get.
"""

import dataclasses
import pathlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ood_jax import data
from ood_jax.data.floor import without_small
from ood_jax.data.readers.images.folders import read_shallow_folder
from ood_jax.data.splits import TRAIN
from ood_jax.data.tables import read_cells
from ood_jax.errors import InputError, some
from ood_jax.studies.continual.config import Config
from ood_jax.studies.continual.data.inputs import Inputs, fit_inputs
from ood_jax.studies.continual.data.order import order_in_time, stream_order
from ood_jax.studies.continual.data.splits import Units, blocks_of, split_rows
from ood_jax.studies.continual.data.times import Times, in_periods, read_times, time_column
from ood_jax.studies.shared.inspection import overview
from ood_jax.studies.shared.predictions import classes_of
from ood_jax.studies.shared.sources import Columns, is_tabular, read_classes, read_source

USUAL_TASKS = 5


class Loaded(NamedTuple):
    """The data of a launch.

    Attributes:
        rows: The learners' inputs, with their classes, domains and splits.
        names: Those of the "classes" and the "domains", in the stream's order.
        notes: What the user should know.
        overview: How a table's columns were read, if the data is a table.
        classes: The classes as the labels have them.
        inputs: How the rows became the inputs.
    """

    rows: data.Labelled
    names: dict[str, list[str]]
    notes: list[str]
    overview: dict[str, Any] | None
    classes: list[Any]
    inputs: Inputs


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


def load(config: Config, selects: bool, bounded: Sequence[str]) -> Loaded:
    """The rows, with the classes or domains that make the tasks numbered in the stream's order.

    Args:
        config: The study's.
        selects: Whether any learner has a choice to make, and so needs validation rows.
        bounded: The learners that need inputs from 0 to 1.

    Returns:
        The rows with their splits, and what the report and the kept models need to know of them.
    """
    dataset, table = _dataset(config)
    if dataset.class_names is None:
        raise InputError("The data has quantities as its targets, and a stream needs classes.")
    as_read, times = overview(dataset), read_times(config, dataset, table)
    labels = classes_of(dataset, config.data, config.label) or ()
    typed = dict(zip(dataset.class_names, labels, strict=True))
    # From here on, a row's position is its place among the times.
    dataset = dataclasses.replace(dataset, positions=np.arange(len(dataset.y)))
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
    if config.time is not None:
        dataset = dataset.take(np.argsort(times.values[dataset.positions], kind="stable"))
    times = times._replace(values=times.values[dataset.positions])
    if are_periods := _streams_periods(config, dataset):
        dataset = in_periods(dataset, times, config.tasks[0] if config.tasks else USUAL_TASKS)
        notes.append("The tasks are periods with about as many rows each.")
    classes = Groups.of("classes", dataset.y, names)
    domains = Groups.of("domains", dataset.env, dataset.env_names)
    count = len(dataset.y)
    given = np.full(count, TRAIN) if dataset.split is None or config.resplit else dataset.split

    by_domain = config.scenario == "domain" and len(domains.names) > 1
    ordering = given, times, small, notes
    if by_domain:
        domains = domains if are_periods else _in_order(config, domains, *ordering)
    elif config.scenario != "domain" or config.permute != "per_task":
        classes = _in_order(config, classes, *ordering)
    elif config.task_order:
        raise InputError("task_order names classes or domains, and these tasks are permutations.")
    if config.scenario != "domain" and (config.env or config.is_timed):
        by = "env" if config.env else "time alone"
        notes.append(f"The tasks are groups of classes. To stream by {by}, set scenario=domain.")

    units = _units(config, dataset, times, by_domain)
    train, validation, test = split_rows(config, given, units, selects, random, notes)
    fix = "Set resplit=true." if given.any() else "They are too small; merge or remove them."
    if units.by != "random" and not given.any():
        fix = f"Each needs rows of several {units.by}s. Merge them, or set split_by=random."
    # A class may come and go with time, or with the clusters, as long as no task rests on it.
    whole = [classes] if units.by == "random" or not by_domain else []
    for groups in [*whole, domains] if config.scenario == "domain" else whole:
        for part, rows in (("training", train), ("test", test)):
            if len(lacking := np.setdiff1d(groups.codes, groups.codes[rows])):
                own = some(groups.names[code] for code in lacking)
                raise InputError(f"These {groups.what} have no {part} rows: {own}. {fix}")
    if selects and not len(validation):
        raise InputError("The data is too small to spare rows on which to select hyperparameters.")
    stages = (domains if by_domain else classes).codes[train] * _is_history(config, by_domain)
    streamed, opening = train[np.lexsort((train, stages))], int((stages == 0).sum())
    inputs, x = fit_inputs(config, dataset, streamed, opening, bounded, notes)
    parts = train, validation, test, blocks_of(units, test)
    labelled = data.Labelled(x, classes.codes, domains.codes, *parts)
    named = {"classes": classes.names, "domains": domains.names}
    return Loaded(labelled, named, notes, as_read, [*map(typed.get, classes.names)], inputs)


def _is_history(config: Config, by_domain: bool) -> bool:
    """Whether the tasks may follow each other in time, so that a learner knows only the first."""
    is_ordered = by_domain or (config.is_timed and config.scenario != "domain")
    has_future = config.tasks != (1,) or config.test_then_train
    return is_ordered and has_future and not config.shuffle_tasks


def _streams_periods(config: Config, dataset: data.Dataset) -> bool:
    """Whether the tasks are cut from the rows' order, as nothing else says what they are."""
    has_domains = len(dataset.env_names) > 1 or config.permute == "per_task"
    if config.scenario != "domain" or has_domains or not config.is_timed:
        return False
    if len(config.tasks) > 1 or config.tasks == (1,):
        raise InputError("The periods decide the split, so tasks needs one value, of at least 2.")
    if given := [name for name in ("task_order", "task_sizes") if getattr(config, name)]:
        raise InputError(f"{given[0]} is for classes or domains. Name the periods with env.")
    return True


def _units(config: Config, dataset: data.Dataset, times: Times, by_domain: bool) -> Units:
    usual = "cluster" if config.cluster else "time" if config.is_timed else "random"
    by = config.split_by or usual
    if by == "random":
        # The cells are numbered as the data has them, so that the tasks' order changes no split.
        y, env = (np.unique(own, return_inverse=True)[1] for own in (dataset.y, dataset.env))
        return Units(by, y * (env.max() + 1) + env, "class", np.arange(len(y)))
    together = dataset.cluster if by == "cluster" else times.values
    if together is None:
        raise InputError("With split_by=cluster, set cluster to the column or key of the clusters.")
    cells, what = (dataset.env, "domain") if by_domain else (dataset.y, "class")
    return Units(by, cells, what, np.unique(together, return_inverse=True)[1])


def _in_order(
    config: Config,
    groups: Groups,
    split: np.ndarray,
    times: Times,
    small: dict[str, int],
    notes: list[str],
) -> Groups:
    left_out = {name.casefold() for name in small}
    given = [n for n in _given_order(config, groups.what) if n.casefold() not in left_out]
    # A split may be listed after all training rows, which breaks up the runs of a period.
    codes = groups.codes[split == TRAIN]
    timed = None
    if config.is_timed and len(np.unique(codes)) == len(groups.names):
        timed = order_in_time(codes, times.values[split == TRAIN])
    # Without a time, rows in the alphabetical order of the names may have been sorted as text.
    if timed and not given and (config.time or not _is_alphabetical(groups.names, timed)):
        order, why = timed, f"in the order of {config.time or 'the rows'}"
    else:
        order, why = stream_order(groups.names, codes, groups.what, given)
    names = [groups.names[at] for at in order]
    if not config.shuffle_tasks:
        notes.append(f"The {groups.what} come {why}: {some(names, 12)}.")
    if config.time and groups.what == "domains" and (order != timed or config.shuffle_tasks):
        notes.append(
            f"The domains do not follow each other in {config.time}, so a learner sees some later "
            "rows before earlier ones. Without env, the tasks are periods."
        )
    return Groups(groups.what, np.argsort(order).astype(np.int32)[groups.codes], names)


def _is_alphabetical(names: list[str], order: list[int]) -> bool:
    return [names[at] for at in order] == sorted(names)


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


def _dataset(config: Config) -> tuple[data.Dataset, pd.DataFrame | None]:
    """The data, and its table if that has the times."""
    source, columns, size = config.data, Columns.of(config), config.side
    if source is None and config.made_up_digits:
        return data.segment_digits(), None
    if source is None:
        try:
            return read_classes("mnist", columns, 28), None
        except InputError as error:
            raise InputError(
                f"{error} Or set data to your own .npz, image folder or table."
            ) from None
    table = None
    if config.time is not None and is_tabular(source):
        is_file = isinstance(source, str)
        table = read_cells(pathlib.Path(source).expanduser(), config.sheet) if is_file else source
        # The time is no feature.
        columns = columns._replace(ignore=(*columns.ignore, time_column(config, table)))
    if (found := read_shallow_folder(source, size, config.white_level)) is None:
        options: dict[str, Any] = {"task": "classification", "lazy": True, "needs_env": False}
        dataset = read_source(
            source, columns, image_size=size, takes_text=True, cells=table, **options
        )
        return dataset, table
    columns.refuse("an image folder")
    if found.labels is None:
        raise InputError(f"The images in {source} need a folder for each class.")
    fields = found.x, found.labels, np.zeros_like(found.labels), ("data",), found.classes
    return data.Dataset(*fields, notes=found.notes, **found.x.reading), None
