"""The columns of a table that are no features: its label, environments, groups and split."""

import collections
import dataclasses
import re

import numpy as np

from ood_jax.data.dataset import MAX_WHOLE_CLASSES
from ood_jax.data.tables.cells import CODES, Cells, as_text, folded, tidy
from ood_jax.data.tables.columns import read_quantity, two_answers, unclear
from ood_jax.data.tables.table import Table
from ood_jax.errors import InputError, some


def has_label(cells: Cells) -> np.ndarray:
    """Whether each row has a label, bool [N]. A word such as NA that may be a class is refused."""
    is_answer = cells.match("true|false|yes|no|y|n")[cells.filled].all()
    if is_answer or 2 * cells.has_digits.sum() > cells.filled.sum():
        return cells.filled[cells.codes]
    doubtful = cells.is_doubtful & ~cells.match("none|-" if cells.match(r"\+").any() else "none")
    if doubtful.any() and cells.kind != "category":
        word = cells.first(doubtful)
        raise InputError(
            f"In the label column {cells.name!r}, {word!r} may be a class or a missing value. Set "
            f"categorical={cells.name} if it is a class, or missing={word} to drop those "
            f"{cells.counts[doubtful].sum():,} rows."
        )
    return ~cells.is_missing[cells.codes]


def read_label(table: Table, name: str, task: str) -> tuple[np.ndarray, list[str] | None]:
    """For rows that all have one: the targets [N] and None, or the classes [N] and their names."""
    cells, has_images = table.cells[name], bool(table.roles["image"])
    is_named = task == "classification" or _collide(cells, cells.point) is not None
    are_codes = cells.match(CODES).any() and is_named and task != "regression" and not cells.kind
    found = None if are_codes else read_quantity(table, name)
    if found is None and task == "regression":
        value = cells.first(cells.filled & ~cells.has_digits)
        raise InputError(f"Regression needs numbers, and the label {name!r} has {value!r}.")
    if found is None or (task != "regression" and (found.kind == "date" or " " in found.unit)):
        codes, names = name_cells(cells, "class", table.notes)
        if task == "auto" and not has_images and len(names) >= max(10, 0.9 * len(codes)):
            raise InputError(
                f"The label column {name!r} has a different value in nearly every row, such as "
                f"{names[0]!r}. Choose another, or set task=classification if these are classes."
            )
        return codes, names
    distinct, codes = np.unique(found.values, return_inverse=True)
    if not np.isfinite(distinct).all():
        raise InputError(f"The label column {name!r} holds a value that is infinite or no number.")
    if task == "auto" and (distinct % 1 == 0).all():
        are_classes = has_images or len(distinct) <= MAX_WHOLE_CLASSES
        task, other = ("classification", "regression")[:: 1 if are_classes else -1]
        if len(distinct) > 2 and not has_images:
            table.notes.append(
                f"The label {name!r} has {len(distinct):,} different whole numbers, and was taken "
                f"as {'classes' if are_classes else 'a quantity'}. Otherwise set task={other}."
            )
    if task == "classification" or len(distinct) == 1:
        return codes, [*map(as_text, distinct)]
    if abs(distinct[-1]) > 2**14 * np.ptp(distinct):
        advice = f"Subtract {distinct[0]:.17g}."
        table.notes.append(f"The label {name!r} varies too little for float32. {advice}")
    return found.values, None


def name_cells(cells: Cells, what: str, notes: list[str]) -> tuple[np.ndarray, list[str]]:
    """Each row's position [N] among the column's names, and those in order, with "" last.

    Spellings that differ only in letter case, spacing or a final full stop are one name.
    """
    numbers = cells.comma if np.isnan(cells.point[cells.filled]).any() else cells.point
    is_plain = ~np.isnan(numbers) & (cells.units == "")
    are_numbers = is_plain[cells.filled].all() and not cells.match(CODES).any()
    if are_numbers and (same := _collide(cells, numbers)) is not None:
        if not cells.kind and (numbers[same] % 1).any():
            raise unclear(cells.name, "has both {!r} and {!r}".format(*cells.words(same)))
        are_numbers = cells.kind != "category"
    if are_numbers:
        values = np.where(cells.filled, numbers, np.nan)[cells.codes]
        values, codes = np.unique(values, return_inverse=True)
        spelt = values.astype("M8[s]") if cells.kind == "date" else values
        return codes, ["" if np.isnan(value) else as_text(value) for value in spelt]
    present = (cells.counts > 0) & ~cells.is_missing
    are_letters = cells.kind == "category" and cells.match(".")[present].all()
    spellings: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    keys = np.full(len(present), "", object)
    for at, word in zip(np.flatnonzero(present), cells.words(present), strict=True):
        keys[at] = word if are_letters else folded(word).replace(" ", "") or word
        spellings[keys[at]][tidy(word)] += cells.counts[at]
    said = f"In column {cells.name!r},"
    if merged := [" and ".join(map(repr, own)) for own in spellings.values() if len(own) > 1]:
        notes.append(f"{said} these spellings are one {what}: {some(merged, 3)}.")
    for word in cells.words(present & cells.is_doubtful):
        notes.append(f"{said} {word!r} was taken as the name of one {what}. Or set missing={word}.")
    names = {key: max(sorted(own), key=own.__getitem__) for key, own in spellings.items()}
    # Which spelling is commonest must not decide the order.
    order = sorted(names, key=lambda key: names[key].casefold() if merged else names[key])
    places = {key: place for place, key in enumerate(order)}
    codes = np.array([places.get(key, len(order)) for key in keys])[cells.codes]
    return codes, [names.get(key, "") for key in [*order, ""][: codes.max() + 1]]


def _collide(cells: Cells, numbers: np.ndarray) -> np.ndarray | None:
    """The positions of two texts that are the same number, such as 1.1 and 1.10."""
    order = np.flatnonzero(cells.filled)[np.argsort(numbers[cells.filled])]
    equal = np.flatnonzero(np.diff(numbers[order]) == 0)
    return order[equal[0] : equal[0] + 2] if len(equal) and cells.texts is not None else None


def name_combinations(
    table: Table, columns: list[str], what: str
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's position, int32 [N], among the combinations that occur, and their names."""
    codes, names, notes = np.zeros(len(table.positions), np.int64), [""], table.notes
    for column in columns:
        cells = table.cells[column]
        if (answers := two_answers(cells)) is not None:
            cells = dataclasses.replace(cells, point=answers)
        inner, parts = name_cells(cells, what, notes)
        if not parts[-1]:
            count = f"{np.sum(inner == len(parts) - 1):,} of {len(inner):,}"
            notes.append(
                f"Column {column!r} has no value in {count} rows, whose {what} is 'missing'."
            )
            inner, parts = _with_missing(
                inner, parts, is_text=not cells.has_digits[cells.filled].all()
            )
        pairs, codes = np.unique(codes * len(parts) + inner, return_inverse=True)
        names = [f"{names[pair // len(parts)]}/{parts[pair % len(parts)]}" for pair in pairs]
    if spoiled := [name[1:] for name in names if "," in name]:
        notes.append(f"Commas were taken out of the names of {what}s, such as {spoiled[0]!r}.")
    names = [re.sub(r"\s*,\s*", " ", name[1:]).strip() for name in names]
    if (twice := collections.Counter(names).most_common(1)[0])[1] > 1:
        raise InputError(
            f"Two different {what}s would both be named {twice[0]!r}. Take the slashes and commas "
            f"out of the values of {', '.join(map(repr, columns))}."
        )
    if len(names) >= max(10, 0.9 * len(codes)):
        notes.append(f"Nearly every row is in its own {what}: there are {len(names):,}.")
    return codes.astype(np.int32), tuple(names)


def _with_missing(
    codes: np.ndarray, names: list[str], is_text: bool
) -> tuple[np.ndarray, list[str]]:
    """The empty name as "missing", which takes its place among words and follows numbers."""
    names = ["missing" if name.casefold() in ("", "missing") else name for name in names]
    order = sorted({*names}) if is_text else names
    return np.searchsorted(order, names)[codes] if is_text else codes, order


def require_filled(cells: Cells, what: str) -> Cells:
    """Refuses a column of splits or paths that has an empty cell."""
    if count := cells.counts[cells.is_missing].sum():
        raise InputError(
            f"The {what} column {cells.name!r} has no value in {count:,} of {len(cells.codes):,} "
            "labelled rows. Fill those cells, or remove the rows."
        )
    return cells
