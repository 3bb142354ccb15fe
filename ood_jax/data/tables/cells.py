"""A table's columns by name, and what each distinct value in them could mean."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Self

import numpy as np
from etils import epy

from ood_jax.data.names import tidy_text
from ood_jax.data.tables.dates import seconds
from ood_jax.data.tables.numbers import NUMBER, matches, parse_numbers
from ood_jax.errors import InputError, unknown

with epy.lazy_imports():
    import pandas as pd
    import pyarrow as pa
    import pyarrow.compute as pc

_MISSING = r"|\?|n/a|(?-i:NaN|nan|NAN)|<na>|\\n|#n/a|#[a-z/0]+[!?]|(?-i:NaT)"
# These mean a missing value among numbers. Among words they can be names or answers.
_DOUBTFUL = r"na|n\.a\.|none|--?|\x{2013}|\x{2014}|\."
# As numbers, 007 would lose its zeros and a long code its last digits.
CODES = r"0\d+|-?\d{16,}"
_SAMPLE = 2000
SAVED_INDEX = r"Unnamed: 0(?:\.\d+)*|__index_level_\d+__"


@dataclasses.dataclass(frozen=True)
class Cells:
    """A column of N cells with K distinct values. All arrays but `codes` are [K].

    Attributes:
        kind: "category", "number", "date" or "compound", if the user or the column's type says so.
        codes: Each cell's position among the distinct values, [N].
        texts: Those values in an Arrow array, or None if the column came as numbers or dates.
        point, comma, units: What `parse_numbers` makes of them.
        is_missing: Whether a value surely stands for a missing one.
        is_doubtful: Whether it may, as NA does.
    """

    name: str
    kind: str
    codes: np.ndarray
    texts: Any
    point: np.ndarray
    comma: np.ndarray
    units: Any
    is_missing: np.ndarray
    is_doubtful: np.ndarray

    @classmethod
    def of(cls, name: str, column: pd.Series, kind: str, missing: Sequence[str]) -> Self:
        """The cells of a column of any dtype, with further words for a missing value."""
        marks = [float(word) for word in missing if re.fullmatch(NUMBER, word)]
        own = {"M": "date", "m": "number"}.get(column.dtype.kind, "")
        is_exact = column.dtype.kind in "iu" and not column.abs().gt(2**53).any()
        if kind != "category" and (own or is_exact or column.dtype.kind == "f"):
            values = seconds(column) if own else column.to_numpy(np.float64, na_value=np.nan)
            is_missing = np.isnan(values) | np.isin(values, marks)
            codes, never = np.arange(len(values)), np.zeros(len(values), bool)
            units = pd.Categorical.from_codes(never.view(np.int8), [""])
            return cls(name, own or kind, codes, None, values, values, units, is_missing, never)
        kind = kind or "category" * (column.dtype.name == "category" or column.dtype.kind == "b")
        try:
            codes, texts = _distinct(column, may_repeat=kind != "category")
        except (TypeError, NotImplementedError):
            (codes, texts), kind = _distinct(column.map(str), False), "compound"
        point, comma, units = parse_numbers(texts, any_prefix=kind == "number")
        is_missing, is_doubtful = np.isin(point, marks), np.zeros(len(texts), bool)
        is_word = np.isnan(point) | (units != "")
        words = texts.filter(is_word)
        missing = [*missing, *["null"] * (kind != "category")]
        is_missing[is_word] |= matches(words, "|".join([_MISSING, *(rf"\Q{w}\E" for w in missing)]))
        is_doubtful[is_word] = matches(words, _DOUBTFUL) & ~is_missing[is_word]
        return cls(name, kind, codes, texts, point, comma, units, is_missing, is_doubtful)

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """How many cells hold each value."""
        return np.bincount(self.codes, minlength=len(self.point))

    @functools.cached_property
    def filled(self) -> np.ndarray:
        """Whether each value occurs, and is no mark for a missing one."""
        return (self.counts > 0) & ~self.is_missing & ~self.is_doubtful

    @functools.cached_property
    def has_digits(self) -> np.ndarray:
        """Whether each value occurs and holds a number, whatever surrounds it."""
        return self.filled & ~(np.isnan(self.point) & np.isnan(self.comma))

    def match(self, pattern: str) -> np.ndarray:
        """Whether each value occurs, and is text of this form."""
        return (self.counts > 0) & (self.texts is not None and matches(self.texts, pattern))

    def words(self, chosen: np.ndarray) -> list[str]:
        """The values at these positions, or where a mask is true, as text."""
        if self.texts is not None:
            return self.texts.take(np.arange(len(self.point))[chosen]).to_pylist()
        values = self.point[chosen]
        return [*map(as_text, values.astype("M8[s]") if self.kind == "date" else values)]

    def first(self, chosen: np.ndarray) -> str:
        """For a message, the first cell that holds one of the values where the mask is true."""
        return self.words(self.codes[[chosen[self.codes].argmax()]])[0]


def _distinct(column: pd.Series, may_repeat: bool) -> tuple[np.ndarray, Any]:
    """Each cell's position among the column's texts. Measurements are too varied to be merged."""
    is_text = isinstance(column.dtype, pd.StringDtype)
    sample = column.iloc[:: max(len(column) // _SAMPLE, 1)].iloc[:_SAMPLE]
    if (
        may_repeat
        and is_text
        and sample.str.contains(r"^-?\d+\.\d").mean() > 0.9
        and sample.nunique() > 0.9 * _SAMPLE
    ):
        codes, values = np.arange(len(column)), column
    else:
        codes, values = pd.factorize(column, use_na_sentinel=False)
    words = values if is_text else ["" if pd.isna(value) else as_text(value) for value in values]
    (texts,) = pa.table({"words": pd.Series(words, dtype="string[pyarrow]")}).columns
    return codes, pc.utf8_trim_whitespace(texts.combine_chunks().fill_null(""))


def as_text(value: Any) -> str:
    """A value as a person would write it: 2 for 2.0, and a date without its midnight."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return value.strip() if isinstance(value, str) else re.sub("[ T]00:00:00$", "", str(value))


def tidy(value: Any) -> str:
    """As text with single spaces, and accents stored in one way."""
    return tidy_text(as_text(value))


def folded(text: str) -> str:
    """What is left when letter case, spacing and a final full stop make no difference."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().removesuffix(".").split())


def listed(given: Any) -> tuple[str, ...]:
    """No name, one or several, as a tuple."""
    is_many = isinstance(given, Iterable) and not isinstance(given, str)
    return tuple(tidy(name) for name in (given if is_many else [given]) if name not in (None, ""))


def named_columns(frame: pd.DataFrame, settled: Iterable[str] = ()) -> dict[str, pd.Series]:
    """The columns by their names as text, with one copy of a column that is there twice.

    Another column with the same name is called `NAME.1`, and must be among `settled`.
    """
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"The table must be a pandas DataFrame, not {type(frame).__name__}.")
    columns: dict[str, pd.Series] = {}
    allowed = {name.casefold() for name in listed(settled)}
    for name, column in zip(map(tidy, frame.columns), (c for _, c in frame.items()), strict=True):
        # pandas calls the second copy NAME.1 by itself.
        first = name if name in columns else re.sub(r"\.\d+$", "", name)
        if first in columns and column.equals(columns[first]):
            continue
        if name in columns:
            name = next(new for n in itertools.count(1) if (new := f"{name}.{n}") not in columns)
            if name.casefold() not in allowed:
                raise InputError(
                    f"Two columns are named {first!r}, and their values differ. The second is "
                    f"called {name!r}: list it in ignore, numeric or categorical."
                )
        columns[name] = column
    return columns


def find_column(name: object, names: Collection[str], what: str) -> str:
    """The one of `names` that equals `name`, if need be ignoring letter case."""
    if (wanted := tidy(name)) in names:
        return wanted
    alike = [other for other in names if other.casefold() == wanted.casefold()]
    if len(alike) > 1:
        raise InputError(f"The {what} {name!r} could be {alike[0]!r} or {alike[1]!r}. Say which.")
    if not alike:
        raise unknown(name, names, what)
    return alike[0]
