"""What the cells of one column hold: missing values, numbers, dates or words."""

from __future__ import annotations

import dataclasses
import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ood_jax.data.table_dates import DATE, parse_dates
from ood_jax.errors import InputError, unknown

if TYPE_CHECKING:
    import pandas as pd

# Marks for a missing value, in lower case. Among words, "none" and "-" can be answers.
MISSING = frozenset(["", "?", "na", "n/a", "nan", "null", "#n/a", "<na>", "nat", "\\n"])
NO_NUMBER = MISSING | {"none", "-", "."}

# DuckDB reads these two as well.
NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
SAVED_INDEX = r"Unnamed: 0(?:\.\d+)*|__index_level_\d+__"

# A column such as 1, 2, 3, 4+ is a scale of categories if it has no more values than this.
MAX_SCALE = 10
_SAMPLE = 2000

_DIGITS = r"(?:\d{1,3}(?:[,.'\u2019\s]\d{2,3})*[,.'\u2019\s]\d{3}|\d+)(?:[.,]\d+)?(?:e[+-]?\d+)?"
_SYMBOLS = r"[-+\u2212$€£¥₹\s]*"
_FORMATTED = rf"[(']?{_SYMBOLS}(?:{_DIGITS}|,\d+|inf|infinity)[-$€£¥₹%\s]*\)?"
_WITH_WORD = rf"(?:[<>=~≤≥]*|usd|eur|gbp|chf){_SYMBOLS}{_DIGITS}\s?\D{{0,8}}"


@dataclasses.dataclass(frozen=True)
class Cells:
    """A column of N cells as text. Each distinct value is looked at once.

    Attributes:
        name: The column's name, for messages.
        codes: Positions in `texts`, [N].
        texts: The distinct values without outer spaces, [K] objects; "" for an empty cell.
    """

    name: str
    codes: np.ndarray
    texts: np.ndarray

    @classmethod
    def of(cls, name: str, column: pd.Series) -> Self:
        """The cells of a column of any dtype."""
        import pandas as pd

        try:
            codes, distinct = pd.factorize(column)
        except (TypeError, NotImplementedError):
            raise InputError(
                f"Column {name!r} holds lists or other compound values. Give each part a column "
                "of its own, or ignore the column."
            ) from None
        values = distinct.to_numpy() if distinct.dtype.kind == "f" else distinct.tolist()
        texts = [*map(_text, values), *[""] * bool((codes < 0).any())]
        return cls(name, codes, np.array(texts, object)).renamed(texts)

    def renamed(self, texts: Iterable[str]) -> Self:
        """The same cells with K new texts, equal ones merged."""
        import pandas as pd

        merged, distinct = pd.factorize(np.array(list(texts), object))
        return type(self)(self.name, merged[self.codes], distinct)

    def tidied(self) -> Self:
        """Merges texts that look the same, and differ in their spaces or how accents are stored."""
        return self.renamed(map(_tidy, self.texts))

    def without(self, marks: Collection[str]) -> Self:
        """Empties the cells that hold one of these marks, in any letter case."""
        return self.renamed("" if text.casefold() in marks else text for text in self.texts)

    def counts(self) -> np.ndarray:
        """How many cells hold each text, [K]."""
        return np.bincount(self.codes, minlength=len(self.texts))

    def match(self, pattern: str) -> np.ndarray:
        """Whether each text is of this form, bool [K]."""
        fits = re.compile(pattern, re.IGNORECASE).fullmatch
        return np.array([fits(text) is not None for text in self.texts], bool)

    def mostly(self, chosen: np.ndarray) -> bool:
        """Whether these texts, bool [K], fill most cells, or are many and most of the values."""
        present, counts = self.texts != "", self.counts()
        many = chosen.sum() > MAX_SCALE and 2 * chosen.sum() > present.sum()
        return bool(many or 2 * counts[chosen].sum() > counts[present].sum())

    def one_per_row(self) -> bool:
        """Whether there are ten values or more, and nine cells in ten bring a new one."""
        present = self.texts != ""
        return bool(present.sum() >= max(10, 0.9 * self.counts()[present].sum()))


def read_numbers(cells: Cells) -> np.ndarray:
    """The numbers as float64 [N], with NaN for a missing one. Anything else is refused."""
    cells = cells.without(NO_NUMBER)
    plain = cells.match(NUMBER)
    if (stray := ~plain & (cells.texts != "")).any():
        raise _not_a_number(cells, stray)
    return np.where(plain, cells.texts, "nan").astype(np.float64)[cells.codes]


def read_dates(cells: Cells) -> np.ndarray:
    """Seconds since 1970 as float64 [N], with NaN for a missing date. Anything else is refused."""
    cells = cells.without(NO_NUMBER)
    return parse_dates(cells.name, cells.texts)[cells.codes]


def kind_of(cells: Cells) -> str:
    """What all the cells together are meant to hold: "number", "date", "scale" or "text".

    A scale is a few repeated values, mostly numbers but not all, such as 1, 2, 3, 4+. A column
    that is meant to hold numbers or dates may have faults, which reading it then names.
    """
    cells = cells.without(NO_NUMBER)
    present = cells.texts != ""
    plain = cells.match(NUMBER)
    if plain.sum() == present.sum():
        return "number" if plain.any() else "text"
    if cells.mostly(cells.match(DATE)):
        return "date"
    formatted = plain | cells.match(_FORMATTED)
    if not cells.mostly(formatted | cells.match(_WITH_WORD)):
        return "text"
    counts = cells.counts()[present]
    if len(counts) <= MAX_SCALE and not formatted.any():
        return "text"  # Bands, such as <=50K and >50K.
    is_short = len(counts) <= MAX_SCALE and counts.sum() >= 5 * len(counts)
    return "scale" if is_short and not (formatted & ~plain).any() else "number"


def are_identifiers(cells: Cells) -> bool:
    """Whether a long column is plainly a text per row, judged by a sample to save reading all."""
    if len(cells.texts) < 10 * _SAMPLE or not cells.one_per_row():
        return False
    sample = dataclasses.replace(cells, texts=cells.texts[:: len(cells.texts) // _SAMPLE])
    quantities = [sample.match(form) for form in (NUMBER, DATE, _FORMATTED, _WITH_WORD)]
    return bool(np.any(quantities, axis=0).mean() < 0.1)


def scale_note(cells: Cells) -> str:
    """Says that a scale was not read as numbers."""
    cells = cells.without(NO_NUMBER)
    word = min(cells.texts[~cells.match(NUMBER) & (cells.texts != "")])
    return f"Column {cells.name!r} was read as categories, not numbers, since it holds {word!r}."


def column_names(columns: Iterable[Any]) -> list[str]:
    """The names as text without outer spaces. Two alike are refused."""
    names = [_tidy(column) for column in columns]
    seen = set()
    for name in names:
        if name in seen:
            raise InputError(f"Two columns are named {name!r}. Rename or remove one.")
        seen.add(name)
    return names


def find_column(name: object, names: Collection[str], what: str) -> str:
    """The one of `names` that equals `name`, if need be ignoring letter case."""
    if (wanted := _tidy(name)) in names:
        return wanted
    alike = [other for other in names if other.casefold() == wanted.casefold()]
    if len(alike) > 1:
        raise InputError(f"The {what} {name!r} could be {alike[0]!r} or {alike[1]!r}. Say which.")
    if not alike:
        raise unknown(name, names, what)
    return alike[0]


def named_columns(frame: pd.DataFrame) -> dict[str, pd.Series]:
    """The columns by their names as text."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"The table must be a pandas DataFrame, not {type(frame).__name__}.")
    return {name: frame.iloc[:, i] for i, name in enumerate(column_names(frame.columns))}


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).removesuffix(" 00:00:00")


def _tidy(value: Any) -> str:
    return " ".join(unicodedata.normalize("NFC", _text(value)).split())


def _not_a_number(cells: Cells, stray: np.ndarray) -> InputError:
    rows = stray[cells.codes]
    value = cells.texts[cells.codes[rows.argmax()]]
    if re.fullmatch(_FORMATTED, value) and re.search(r"\d", value):
        fix = (
            "Write numbers as -1234.5: a decimal point, no separator of thousands and no symbol "
            "(in a spreadsheet, give the column the format General and save it again)"
        )
    else:
        fix = "Write a plain number, or leave the cell empty if it is missing"
    return InputError(
        f"Column {cells.name!r} should hold numbers, but has {value!r} ({rows.sum():,} of "
        f"{len(rows):,} rows are no plain number). {fix}. If the values are names, begin them "
        "with a letter; if they are not needed, ignore the column."
    )
