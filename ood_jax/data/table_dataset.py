"""From a DataFrame, and the names of its special columns, to a `Dataset`."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ood_jax.data.dataset import TASKS, Dataset
from ood_jax.data.encoding import TableEncoder
from ood_jax.data.image_sources import ImageFiles
from ood_jax.data.names import name_splits
from ood_jax.data.table_cells import SAVED_INDEX, Cells, find_column, named_columns
from ood_jax.data.table_roles import name_combinations, read_filled, read_label
from ood_jax.data.table_totals import refuse_totals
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
) -> Dataset:
    """The N rows that have a label, with x as float32 [N, D] from a `TableEncoder`.

    Names of columns match whatever their letter case. The label, env, split and ignored columns
    are no features; group columns are. A row that totals others is refused.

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

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"age": [30, 41, 52], "site": list("aab"), "ill": [0, 1, 1]})
    >>> table_dataset(frame, label="ill", env=("site",))
    Dataset(3 rows of (1,), 2 environments, 2 classes)
    """
    import pandas as pd

    columns = named_columns(frame)
    task = choose(task, TASKS, "task")
    if len(columns) == 1:
        raise InputError(
            f"The table has only the column {next(iter(columns))!r}. In a file, separate the "
            "columns with commas, semicolons or tabs."
        )
    if label is None or label == "":
        raise InputError(f"Set label to the column to predict. Columns: {', '.join(columns)}.")

    def find(names: Sequence[str], what: str) -> list[str]:
        names = [names] if isinstance(names, str) else names
        return list(dict.fromkeys(find_column(n, columns, what) for n in names if n != ""))

    label = find_column(label, columns, "label column")
    env, groups = find(env, "environment column"), find(groups, "group column")
    splits = find([] if split is None else [split], "split column")
    unused = {label, *env, *splits, *find(ignore, "column to ignore")}
    if label in splits:
        raise InputError(f"Column {label!r} cannot be both the label and the split.")

    notes = list(frame.attrs.get("notes", ()))
    kept, y, task = read_label(label, columns[label], task, images is not None, notes)
    refuse_totals(columns, kept)
    if task == "regression" and label in (*env, *groups):
        raise InputError(
            f"The label {label!r} is a quantity, so it cannot name environments or groups. If its "
            "values are classes, set task=classification."
        )
    if not kept.all():
        columns = {name: column[kept] for name, column in columns.items()}

    def cells(name: str) -> Cells:
        return Cells.of(name, pd.Series(y) if name == label else columns[name])

    # The inputs come last, so that a mistake shows before any image is read.
    dataset = Dataset.from_arrays(np.zeros(len(y)), y, task=task)
    dataset = dataclasses.replace(dataset, positions=np.flatnonzero(kept))
    if env:
        codes, names = name_combinations([cells(name) for name in env], "environment", notes)
        dataset = dataclasses.replace(dataset, env=codes, env_names=names)
    if groups:
        codes, names = name_combinations([cells(name) for name in groups], "group", notes)
        dataset = dataclasses.replace(dataset, group=codes, group_names=names)
    if splits:
        parts = read_filled(cells(splits[0]), "split")
        codes = name_splits(np.array([text.casefold() for text in parts.texts], object))
        dataset = dataclasses.replace(dataset, split=codes[parts.codes])
    if images is not None:
        paths = read_filled(cells(find_column(images[0], columns, "image column")), "image")
        x = _images(paths.texts[paths.codes].tolist(), images[1])
        return dataclasses.replace(dataset, x=x, notes=tuple(notes))

    for name in columns:
        if name not in unused and re.fullmatch(SAVED_INDEX, name):
            unused.add(name)
            notes.append(f"Column {name!r} was left out, since it is a saved index.")
    used = {name: c.reset_index(drop=True) for name, c in columns.items() if name not in unused}
    features = pd.DataFrame(used, copy=False)
    encoder = TableEncoder.fit(features)
    x, notes = encoder.encode(features), [*notes, *encoder.notes]
    return dataclasses.replace(
        dataset, x=x, categories=encoder.categories, encoder=encoder, notes=tuple(notes)
    )


def _images(paths: list[str], read: Callable[[list[str]], Any]) -> Any:
    x = read(paths)
    x = x if isinstance(x, ImageFiles) else np.asarray(x)
    if x.dtype != np.uint8 or x.ndim != 4 or len(x) != len(paths):
        raise InputError(
            f"The images must be uint8 [{len(paths)}, H, W, C], not {x.dtype} {list(x.shape)}."
        )
    return x
