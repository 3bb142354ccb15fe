"""From a DataFrame, and the names of its special columns, to a `Dataset`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ood_jax.data.dataset import TASKS, ColumnSummary, Dataset
from ood_jax.data.names import name_splits
from ood_jax.data.readers.images.sources import ImageFiles
from ood_jax.data.tables import roles
from ood_jax.data.tables.encoder import Fitted, TableEncoder, fit_features
from ood_jax.data.tables.summaries import keep_examples
from ood_jax.data.tables.table import Reading, Table
from ood_jax.errors import InputError, choose

if TYPE_CHECKING:
    import pandas as pd

Images = tuple[str, Callable[[list[str]], Any]]


def table_dataset(
    frame: pd.DataFrame,
    *,
    label: str | None,
    env: Sequence[str] = (),
    groups: Sequence[str] = (),
    split: str | None = None,
    ignore: Sequence[str] = (),
    task: str = "auto",
    images: Images | None = None,
    **settings: Any,
) -> Dataset:
    """The N rows that have a label, with x as float32 [N, D] from a `TableEncoder`.

    Names of columns match whatever their letter case. The label, env, split and ignored columns
    are no features; group columns are. What the table leaves unclear is refused.

    Args:
        frame: The table, from `read_table` or with any dtypes.
        label: The column to predict.
        env: Columns whose combinations, such as `White/Male`, are the environments.
        groups: Columns whose combinations are the groups. Both may include the label.
        split: A column of train, validation, test, or of 0, 1, 2.
        ignore: Columns to leave out.
        task: "classification" or "regression". With "auto", text, booleans and up to 20 different
            whole numbers (with images, any number) are classes.
        images: A column of paths, and a function from N paths to uint8 [N, H, W, C], which is x.
        **settings: What settles an unclear table. `categorical` and `numeric` list columns to read
            that way. `missing` lists more words for a missing value, or `COLUMN=WORD`. `decimal` is
            "point" or "comma", `date_order` is "day_first", "month_first" or "year_first", and
            `summary_rows` is "drop" or "keep".

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"age": [30, 41, 52], "site": list("aab"), "ill": [0, 1, 1]})
    >>> table_dataset(frame, label="ill", env=("site",))
    Dataset(3 rows of (1,), 2 environments, 2 classes)
    """
    task, image = choose(task, TASKS, "task"), images[0] if images else None
    given = {"label": label, "environment": env, "group": groups, "split": split, "image": image}
    table = Table(frame, Reading(**settings), **given, ignored=ignore)
    named, y, classes = table.roles, *_labels(table, task)
    # The inputs come last, so that a mistake shows before any image is read.
    kind = "classification" if classes else "regression"
    dataset = Dataset.from_arrays(np.zeros(len(y)), y, task=kind)
    fields: dict[str, Any] = {"class_names": classes and tuple(classes)}
    for role, field in (("environment", "env"), ("group", "group")):
        if named[role]:
            found = roles.name_combinations(table, named[role], role)
            fields[field], fields[f"{field}_names"] = found
    for name in named["split"]:
        codes, words = roles.name_cells(roles.require_filled(table.cells[name], "split"), "", [])
        fields["split"] = name_splits(np.array(words, object))[codes]
    fitted = {} if images else fit_features(table)
    if images:
        paths = roles.require_filled(table.cells[named["image"][0]], "image")
        fields["x"] = _images(paths.words(paths.codes), images[1])
    else:
        encoder = TableEncoder.of(fitted, table)
        x = encoder.stacked([one[1] for one in fitted.values() if isinstance(one, tuple)])
        fields |= {"x": x, "categories": encoder.categories, "encoder": encoder}
    fields["columns"] = describe(
        table, fitted, f"{len(classes):,} classes" if classes else "number"
    )
    return dataclasses.replace(dataset, **fields, positions=table.positions, notes=(*table.notes,))


def describe(table: Table, fitted: dict[str, Fitted], label: str) -> tuple[ColumnSummary, ...]:
    """Each column's role and type, given what became of the features and the label's type."""
    summaries = []
    for name, cells in table.cells.items():
        own, found = (
            [role for role, names in table.roles.items() if name in names],
            fitted.get(name),
        )
        kind = label if "label" in own else "names" * (own not in ([], ["ignored"]))
        missing = cells.counts[cells.is_missing].sum()
        if isinstance(found, tuple):
            own, (feature, values) = [*own, "feature"], found
            kind = f"{len(feature.values):,} categories" if feature.values else feature.kind
            missing = np.sum(values == 0 if "" in feature.values else np.isnan(values))
        elif found:
            kind = "unclear" if isinstance(found, InputError) else found.partition(".")[0]
        first = cells.codes[:1000]
        examples = (word[:30] for word in dict.fromkeys(cells.words(first[cells.filled[first]])))
        role = ", ".join(own).replace(", ignored", "") or "left out"
        summaries.append(ColumnSummary(name, role, kind, int(missing), tuple(examples)[:3]))
    return tuple(summaries)


def _labels(table: Table, task: str) -> tuple[np.ndarray, list[str] | None]:
    """`read_label`, once the rows without a label and those that sum up others are left out."""
    if len(table.cells) == 1:
        raise InputError(
            f"The table has only the column {next(iter(table.cells))!r}. In a file, separate the "
            "columns with commas, semicolons or tabs."
        )
    if not table.roles["label"]:
        raise InputError(f"Set label to the column to predict. Columns: {', '.join(table.cells)}.")
    if (name := table.roles["label"][0]) in table.roles["split"]:
        raise InputError(f"Column {name!r} cannot be both the label and the split.")
    if not (kept := roles.has_label(table.cells[name])).any():
        raise InputError(f"The label column {name!r} has no values.")
    if dropped := np.sum(~kept):
        count = f"{dropped:,} of {len(kept):,}"
        table.notes.append(f"Dropped {count} rows, which have no label in {name!r}.")
    keep_examples(table, kept, None if task == "regression" else table.cells[name])
    y, classes = roles.read_label(table, name, task)
    if classes is None and name in (*table.roles["environment"], *table.roles["group"]):
        raise InputError(
            f"The label {name!r} is a quantity, so it cannot name environments or groups. If its "
            "values are classes, set task=classification."
        )
    if classes and len(classes) == 1:
        raise InputError(f"Every row has the label {classes[0]!r}, so there is nothing to learn.")
    return y, classes


def _images(paths: list[str], read: Callable[[list[str]], Any]) -> Any:
    x = read(paths)
    x = x if isinstance(x, ImageFiles) else np.asarray(x)
    if x.dtype != np.uint8 or x.ndim != 4 or len(x) != len(paths):
        raise InputError(
            f"The images must be uint8 [{len(paths)}, H, W, C], not {x.dtype} {list(x.shape)}."
        )
    return x
