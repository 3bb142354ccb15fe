"""How a table was read, for `ood-jax inspect` and for the report of every study that reads one."""

import contextlib
import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from ood_jax.analysis import Table
from ood_jax.analysis.text import to_markdown
from ood_jax.data import Dataset
from ood_jax.data.dataset import ColumnSummary
from ood_jax.data.tables import read_cells, table_dataset
from ood_jax.data.tables.cells import OVERLAPPING, Reading
from ood_jax.data.tables.cells import Table as ParsedTable
from ood_jax.data.tables.encoder import fit_features
from ood_jax.errors import InputError
from ood_jax.studies.shared.config import option
from ood_jax.studies.shared.sources import TableFields, reading_of

_MAX_ROWS, _MAX_CLASSES = 100, 12


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(TableFields):
    """The fields that decide how a study reads a table."""

    label: str | None = option(None, "The column to predict.")
    env: tuple[str, ...] = option((), "Columns that name the environments.")
    groups: tuple[str, ...] = option((), "Columns that name the groups.")
    overlapping_groups: tuple[str, ...] = option((), "Columns that each mark one group's rows.")
    split: str | None = option(None, "The column that marks training, validation and test rows.")
    cluster: str | None = option(None, "The column that says which rows belong together.")
    ignore: tuple[str, ...] = option((), "Columns that are no features.")
    image_column: str | None = option(None, "The column of image paths.")
    text_column: str | None = option(None, "The column of text.")
    task: str = option("auto", "classification, regression or auto.")


def overview(dataset: Dataset, part: str = "environment") -> dict[str, Any] | None:
    """A table's columns, and its rows by environment and class, as plain values for a workdir."""
    if not dataset.columns:
        return None
    classes = dataset.class_names or ()
    by_class = classes if len(classes) <= _MAX_CLASSES else ()
    counts = np.zeros((len(dataset.env_names), len(by_class) or 1), int)
    np.add.at(counts, (dataset.env, dataset.y if by_class else 0 * dataset.env), 1)
    largest = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:_MAX_ROWS])
    return {
        "columns": [list(column) for column in dataset.columns],
        "part": part,
        "parts": len(counts),
        "classes": list(by_class),
        "rows": [[dataset.env_names[env], *counts[env].tolist()] for env in largest],
    }


def overview_tables(found: dict[str, Any] | None) -> list[Table]:
    """The tables of an `overview`, or none without one."""
    if not found:
        return []
    part, classes = found["part"], found["classes"]
    rows = [
        [name, *(f"{count:,}" for count in [sum(counts), *counts][: 1 + len(classes)])]
        for name, *counts in found["rows"]
    ]
    caption = f"The labelled rows of each {part}{', and of each class in it' if classes else ''}."
    if found["parts"] > len(rows):
        caption += f" These are the {len(rows)} largest of {found['parts']:,}."
    counts = pd.DataFrame(rows, columns=[part, "rows", *(f"class {name}" for name in classes)])
    return [_columns_table(found["columns"]), Table(f"Rows by {part}", caption, counts)]


def inspect(path: str, config: Config) -> str:
    """The tables of a file's `overview`, with its notes or the reason to refuse it."""
    frame, reading = read_cells(path, config.sheet), reading_of(config)
    names = "label", "env", "groups", "overlapping_groups", "split", "cluster", "ignore"
    roles = {name: getattr(config, name) for name in names}
    roles["text"] = config.text_column
    image = config.image_column
    images = (image, lambda paths: np.zeros((len(paths), 1, 1, 1), np.uint8)) if image else None
    try:
        dataset = table_dataset(frame, **roles, **reading, task=config.task, images=images)
    except InputError as error:
        # The columns are still worth seeing, and each unclear one says what would settle it.
        named = {"label": config.label, "environment": config.env, "group": config.groups}
        named |= {"split": config.split, "cluster": config.cluster}
        named[OVERLAPPING] = config.overlapping_groups
        named |= {"image": image, "text": config.text_column, "ignored": config.ignore}
        table = ParsedTable(frame, Reading(**reading), **named)
        for name in table.roles["label"]:
            table.cells[name].read_as = "not read"
        if not image:
            with contextlib.suppress(InputError):
                fit_features(table)
        refusals = dict.fromkeys([*table.faults, *str(error).splitlines()[:1]])
        tables = [_columns_table(table.summary())]
        notes = [*table.notes, *(f"A study would stop here: {one}" for one in refusals)]
    else:
        tables, notes = overview_tables(overview(dataset)), list(dataset.notes)
        if grouped := _by_group(dataset):
            tables[1 + bool(config.env) :] = overview_tables(overview(grouped, "group"))[1:]
    parts = [f"## {title}\n\n{caption}\n\n{to_markdown(cells)}" for title, caption, cells in tables]
    return "\n\n".join([*parts, "\n".join(f"- {note}" for note in notes)]).rstrip()


def _by_group(dataset: Dataset) -> Dataset | None:
    """With its groups as environments. A row comes once for each group that it is in."""
    if (members := dataset.memberships) is not None:
        rows, columns = np.nonzero(np.c_[members, ~members.any(axis=1)])
        names = *dataset.membership_names, "(in none)"
        bare = dataclasses.replace(dataset, x=dataset.y)  # The inputs need not be copied.
        return dataclasses.replace(bare.take(rows), env=columns, env_names=names)
    if dataset.group is None:
        return None
    return dataclasses.replace(dataset, env=dataset.group, env_names=dataset.group_names)


def _columns_table(columns: Any) -> Table:
    rows = [(*column[:3], f"{column[3]:,}", "; ".join(column[4])) for column in columns]
    caption = "Each column's role and type, how many of its cells are missing, and a few values."
    return Table(
        "How the table was read", caption, pd.DataFrame(rows, columns=ColumnSummary._fields)
    )
