"""The columns of a table that are no features: its label, environments, groups and split."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ood_jax.data.dataset import MAX_WHOLE_CLASSES
from ood_jax.data.names import name_values
from ood_jax.data.table_cells import (
    MISSING,
    NO_NUMBER,
    NUMBER,
    Cells,
    kind_of,
    read_numbers,
    scale_note,
)
from ood_jax.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

# Nat is a name, NA is North America or Namibia, and None is an answer.
_NO_NAME = MISSING - {"na", "nat"}
# These may be names too. The last are a spreadsheet's errors, such as #VALUE! and #NAME?.
_DOUBTFUL = r"na|none|-|\.|#[a-z/0]+[!?]"


def read_label(
    name: str, column: pd.Series, task: str, has_images: bool, notes: list[str]
) -> tuple[np.ndarray, np.ndarray, str]:
    """Which rows have a label, bool [N]; the M labels, as numbers or text; and the task."""
    if task == "auto" and column.dtype.name == "category":
        task = "classification"
    if column.dtype.kind in "iuf":
        kept = column.notna().to_numpy()
        y = np.asarray(column[kept].to_numpy(getattr(column.dtype, "numpy_dtype", None)))
    else:
        kept, y = _text_label(Cells.of(name, column).tidied(), task, has_images, notes)
    if not kept.any():
        raise InputError(f"The label column {name!r} has no values.")
    if dropped := int((~kept).sum()):
        notes.append(f"Dropped {dropped:,} of {len(kept):,} rows, which have no label in {name!r}.")
    if y.dtype == object:
        return kept, y, "classification"
    if np.isinf(y).any():
        raise InputError(f"The label column {name!r} holds an infinite value.")
    distinct = np.unique(y)
    if len(distinct) == 1:
        raise InputError(f"Every row has the label {y[0]:g}, so there is nothing to learn.")
    if task == "auto" and (distinct % 1 == 0).all():
        are_classes = has_images or len(distinct) <= MAX_WHOLE_CLASSES
        task = "classification" if are_classes else "regression"
        if len(distinct) > 2 and not has_images:
            taken, other = (
                ("classes", "regression") if are_classes else ("a quantity", "classification")
            )
            notes.append(
                f"The label {name!r} has {len(distinct):,} different whole numbers, and was taken "
                f"as {taken}. Otherwise set task={other}."
            )
    task = "regression" if task == "auto" else task
    low, high = float(distinct[0]), float(distinct[-1])
    if task == "regression" and abs(high) > 2**14 * (high - low):
        notes.append(f"The label {name!r} varies too little for float32. Subtract {low:.17g}.")
    return kept, y, task


def _text_label(
    cells: Cells, task: str, has_images: bool, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    kind, bare = kind_of(cells), cells.without(NO_NUMBER)
    # Codes such as 007, and those too long for a float, keep their spelling as classes.
    is_plain = (bare.match(NUMBER) | (bare.texts == "")).all()
    are_names = bare.match(r"-?\d{16,}").any() or (
        task == "classification" and (not is_plain or bare.match(r"0\d+").any())
    )
    if task == "regression" or (kind == "number" and not are_names):
        y = read_numbers(cells)
        return ~np.isnan(y), y[~np.isnan(y)]
    if kind == "scale" and task == "auto":
        notes.append(scale_note(cells))

    others = [text for text in bare.texts if text]
    if kind == "number" or {text.casefold() for text in others} == {"true", "false"}:
        cells = bare
    elif not all(re.fullmatch("[A-Z]{2}", text) for text in others):
        cells = cells.without({"na"})  # It is a class only among codes such as EU and AS.
    cells = cells.without(_NO_NAME)
    _note_doubtful(cells, "class", notes)
    if task == "auto" and not has_images and cells.one_per_row():
        raise InputError(
            f"The label column {cells.name!r} has a different value in nearly every row, such as "
            f"{others[0]!r}. Choose another, or set task=classification if these are classes."
        )
    _refuse_lookalikes(cells, "label")
    kept = (cells.texts != "")[cells.codes]
    return kept, cells.texts[cells.codes[kept]]


def name_combinations(
    columns: Sequence[Cells], what: str, notes: list[str]
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's position, int32 [N], among the combinations that occur, and their names."""
    codes, names = _name_column(columns[0].tidied(), what, notes)
    for cells in columns[1:]:
        inner, parts = _name_column(cells.tidied(), what, notes)
        pairs, codes = np.unique(codes.astype(np.int64) * len(parts) + inner, return_inverse=True)
        names = [f"{names[pair // len(parts)]}/{parts[pair % len(parts)]}" for pair in pairs]
    if spoiled := [name for name in names if "," in name]:
        notes.append(f"Commas were taken out of the names of {what}s, such as {spoiled[0]!r}.")
        names = [re.sub(r"\s*,\s*", " ", name).strip() for name in names]
    seen = set()
    for name in names:
        if name.casefold() in seen:
            raise InputError(
                f"Two different {what}s would both be named {name!r}. Take the slashes and commas "
                f"out of the values of {', '.join(repr(cells.name) for cells in columns)}."
            )
        seen.add(name.casefold())
    if len(names) >= max(10, 0.9 * len(codes)):
        notes.append(f"Nearly every row is in its own {what}: there are {len(names):,}.")
    return codes.astype(np.int32), tuple(names)


def _name_column(cells: Cells, what: str, notes: list[str]) -> tuple[np.ndarray, list[str]]:
    bare = cells.without(NO_NUMBER)
    is_plain = bare.match(NUMBER)
    are_numbers = is_plain.any() and (is_plain | (bare.texts == "")).all()
    cells = bare if are_numbers else cells.without(_NO_NAME)
    _note_doubtful(cells, what, notes)
    if count := cells.counts()[cells.texts == ""].sum():
        notes.append(
            f"Column {cells.name!r} has no value in {count:,} of {len(cells.codes):,} rows. Their "
            f"{what} is named 'missing', and counts like any other."
        )
        cells = cells.renamed(
            "missing" if text.casefold() in ("", "missing") else text for text in cells.texts
        )
    _refuse_lookalikes(cells, what)
    positions, names = name_values(cells.texts, what)
    if not are_numbers:
        return positions[cells.codes], list(names)
    order = np.argsort([np.inf if n == "missing" else float(n) for n in names], kind="stable")
    return np.argsort(order)[positions][cells.codes], [names[i] for i in order]


def _refuse_lookalikes(cells: Cells, what: str) -> None:
    """Adult's test file spells >50K as >50K., so joining its two files would give four classes."""
    seen: dict[str, str] = {}
    for text in sorted(filter(None, cells.texts)):
        other = seen.setdefault(unicodedata.normalize("NFKC", text).removesuffix("."), text)
        if other != text:
            cause = "a final full stop" if text == f"{other}." else "the form of their letters"
            raise InputError(
                f"The {what}s {other!r} and {text!r} differ only in {cause}. Spell "
                "them alike if they are the same, or rename one."
            )


def _note_doubtful(cells: Cells, what: str, notes: list[str]) -> None:
    for text in sorted(cells.texts[cells.match(_DOUBTFUL)]):
        notes.append(
            f"In column {cells.name!r}, {text!r} was taken as the name of one {what}. If it means "
            "a missing value, leave those cells empty."
        )


def read_filled(cells: Cells, what: str) -> Cells:
    """Refuses a column of splits or paths that has an empty cell."""
    cells = cells.without(_NO_NAME)
    if count := cells.counts()[cells.texts == ""].sum():
        raise InputError(
            f"The {what} column {cells.name!r} has no value in {count:,} of {len(cells.codes):,} "
            "labelled rows. Fill those cells, or remove the rows."
        )
    return cells
