"""Decides whether a column holds numbers, dates or names, and refuses where that is unclear."""

import dataclasses
import re
from typing import NamedTuple

import numpy as np

from ood_jax.data.tables.cells import Cells
from ood_jax.data.tables.dates import DATE, parse_dates
from ood_jax.data.tables.numbers import CURRENCY
from ood_jax.data.tables.table import Table
from ood_jax.errors import InputError, some

# A column such as 1, 2, 3, 4+ is a scale of categories if it has no more values than this.
MAX_SCALE = 12
_UNIT = rf"|(?:{CURRENCY})_|_(?:%|{CURRENCY}| [\w°][\w/.]*)"
_BOUND = r"[<>=~≤≥]+_.*|_\+"
# The spellings of 0, and of 1, in a column of two answers.
_ANSWERS = (
    (r"0|0\.0|false|f|no|n|falsch|faux|nein|non", r"1|1\.0|true|t|yes|y|wahr|vrai|ja|oui|s[ií]"),
    ("f|female|woman", "m|male|man"),
)


class Quantity(NamedTuple):
    """A column's numbers or its dates as seconds since 1970, float64 [N], and their unit."""

    kind: str
    values: np.ndarray
    unit: str = ""


def read_quantity(table: Table, name: str) -> Quantity | None:
    """A column's numbers or dates, or None if it holds names."""
    cells = table.cells[name]
    if cells.kind == "compound":
        raise InputError(f"Column {name!r} holds lists or other compound values. Ignore it.")
    if cells.kind == "category":
        return None
    if cells.texts is None or not cells.filled.any():
        return Quantity(
            cells.kind or "number", np.where(cells.filled, cells.point, np.nan)[cells.codes]
        )
    if (answers := two_answers(cells)) is not None:
        return Quantity("number", answers[cells.codes])
    is_uniform = len(cells.units[cells.has_digits].unique()) == 1
    is_many = is_uniform and cells.has_digits.sum() > MAX_SCALE
    is_number = _with_unit(cells, _UNIT + r"|_[^\W\d]+" * int(is_many))  # Such as 46kg.
    stray, units = cells.filled & ~is_number, sorted({*cells.units[is_number].unique()} - {""})
    if cells.kind == "number":
        # An affix that all share is a unit too, and a bound such as <5 counts as its number.
        used = cells.has_digits if is_uniform else is_number | _with_unit(cells, _BOUND)
        if lost := cells.words(cells.filled & ~used):
            table.notes.append(f"In column {name!r}, these count as missing: {some(lost, 3)}.")
        return Quantity("number", _numbers(table, cells, used), "_%" * (units == ["_%"]))
    if stray.any() and _mostly(cells, cells.match(DATE)):
        values = np.full(len(stray), np.nan)
        values[cells.filled], order = parse_dates(
            name, cells.words(cells.filled), table.reading.date_order
        )
        table.reading = dataclasses.replace(
            table.reading, date_order=table.reading.date_order or order
        )
        return Quantity("date", values[cells.codes])
    is_bare = is_number & (cells.units == "") & (cells.point != 0)
    if not stray.any() and len(units) + (units == ["_%"] and is_bare.any()) <= 1:
        return Quantity("number", _numbers(table, cells, is_number), "".join(units))
    if not _mostly(cells, is_number | _with_unit(cells, rf"{_BOUND}|(?:{CURRENCY})?_[km]")):
        return None
    value = cells.first(stray if stray.any() else is_number & (cells.units == units[0]))
    if cells.filled.sum() <= MAX_SCALE and (
        len(cells.codes) >= 2 * cells.filled.sum() or not is_number.any()
    ):
        if is_bare.any():
            table.notes.append(f"Column {name!r} was read as categories, since it holds {value!r}.")
        return None
    if stray.any():
        count = f"{cells.counts[stray].sum():,} of {len(cells.codes):,} rows are no number"
        cause = f"should hold numbers, but has {value!r} ({count}). If that means a missing "
        cause += f"value, set missing={value}"
        raise unclear(name, cause, "to take all such cells as missing")
    other = cells.first(is_number & (cells.units != units[0]) & (cells.point != 0))
    raise unclear(name, f"mixes units, as in {value!r} and {other!r}", "to take them as they are")


def require_numbers(cells: Cells, values: np.ndarray) -> None:
    """Refuses a column in `numeric` of which no cell is a number."""
    if cells.filled.any() and np.isnan(values).all():
        value = cells.first(cells.filled)
        raise InputError(f"Column {cells.name!r} should hold numbers, but has {value!r}.")


def unclear(name: str, cause: str, numeric: str = "if it is a quantity") -> InputError:
    """A refusal that names the settings which decide what a column is."""
    return InputError(
        f"Column {name!r} {cause}. Set categorical={name} if its values are codes or names, "
        f"numeric={name} {numeric}, or ignore={name} to leave it out."
    )


def decimal_mark(table: Table) -> str | None:
    """The mark that the user gave, or the only one that the table's columns of numbers show."""
    texts = (cells for cells in table.cells.values() if cells.texts is not None)
    shown = {_only_mark(cells, cells.filled) for cells in texts} - {"", "mixed"}
    return table.reading.decimal or (shown.pop() if len(shown) == 1 else None)


def _numbers(table: Table, cells: Cells, used: np.ndarray) -> np.ndarray:
    point, comma = np.where(used, cells.point, np.nan), np.where(used, cells.comma, np.nan)
    mark = _only_mark(cells, used)
    if mark == "mixed" and not cells.kind:
        both = (repr(cells.first(used & np.isnan(values))) for values in (comma, point))
        raise unclear(cells.name, f"has both {' and '.join(both)}", "to accept both decimal marks")
    if not mark and (differ := used & (point != comma)).any():
        mark = table.reading.decimal or "point" * bool(cells.kind)
        value, shown = cells.first(differ), mark or decimal_mark(table)
        has_point = bool(re.search(r"\d\.\d", value))
        # Beside 950, a point probably separates thousands. By itself it changes only the unit.
        is_beside_whole = has_point and (used & ~differ & (point != 0)).any()
        is_unknown = not shown and table.attrs.get("separator") == ";"
        # Amounts seldom have three decimals, and percentages seldom thousands.
        is_unusual = re.search(rf"(?i){CURRENCY}" if has_point else "%", value)
        if not mark and shown != "comma" and (is_beside_whole or is_unknown or is_unusual):
            own, other = ("point", "comma") if has_point else ("comma", "point")
            raise InputError(
                f"In column {cells.name!r}, the {own} in {value!r} may separate thousands. Set "
                f"decimal={other} if it does, or decimal={own} if it is a decimal mark. "
                f"numeric={cells.name} reads the column with a decimal point."
            )
        mark = shown or "point"
    first, second = (comma, point) if mark == "comma" else (point, comma)
    return np.where(np.isnan(first), second, first)[cells.codes]


def _only_mark(cells: Cells, used: np.ndarray) -> str:
    """The only mark with which all these values are numbers; "" if either does, else "mixed"."""
    by_point, by_comma = (not np.isnan(values[used]).any() for values in (cells.point, cells.comma))
    return ("mixed", "comma", "point", "")[2 * by_point + by_comma]


def _with_unit(cells: Cells, pattern: str) -> np.ndarray:
    """Which values are numbers with a unit of this form."""
    fitting = [unit for unit in cells.units.categories if re.fullmatch(pattern, unit)]
    return cells.has_digits & cells.units.isin(fitting)


def _mostly(cells: Cells, chosen: np.ndarray) -> bool:
    """Whether these values fill most cells, or are many and most of the values."""
    many = chosen.sum() > MAX_SCALE and 2 * chosen.sum() > cells.filled.sum()
    return bool(many or 2 * cells.counts[chosen].sum() > cells.counts[cells.filled].sum())


def two_answers(cells: Cells) -> np.ndarray | None:
    """0 and 1 for a numeric column of answers. In any other, two spellings of one are refused."""
    has_words = cells.filled.sum() <= MAX_SCALE and (cells.filled & ~cells.has_digits).any()
    for pair in _ANSWERS if has_words else ():
        no, yes = (cells.filled & cells.match(spellings) for spellings in pair)
        others = cells.words(cells.filled & ~no & ~yes)
        if cells.kind == "number" and not others:
            return np.select([no, yes], [0.0, 1.0], np.nan)
        sides = [{w.casefold().removesuffix(".0"): w for w in cells.words(s)} for s in (yes, no)]
        for words in sides if len(others) <= 2 and cells.kind != "category" else ():
            # Among other letters, F and N are just letters.
            are_letters = all(len(word) == 1 and word.isalpha() for word in words)
            if len(words) > 1 and not (are_letters and (others or min(map(len, sides)) < 2)):
                first, second, *_ = words.values()
                also = f"with missing={','.join(others)} " * bool(others)
                cause = f"has both {first!r} and {second!r}"
                raise unclear(
                    cells.name, cause, f"{also}if they mean the same, which gives 0 and 1"
                )
    return None
