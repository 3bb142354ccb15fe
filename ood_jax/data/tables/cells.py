"""A table's columns by name, each parsed once into what its distinct values could mean."""

import concurrent.futures
import contextlib
import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ood_jax.data.dataset import ColumnSummary
from ood_jax.data.names import name_of, tidy_text
from ood_jax.data.tables.values import DATE_ORDERS, NUMBER, matches, parse_numbers, seconds
from ood_jax.errors import InputError, choose, unknown

_MISSING = r"|\?|n/a|(?-i:NaN|nan|NAN)|<na>|\\n|#n/a|#[a-z/0]+[!?]|(?-i:NaT)"
# These mean a missing value among numbers. Among words they can be names or answers.
_DOUBTFUL = r"na|n\.a\.|none|--?|\x{2013}|\x{2014}|\."
# As numbers, 007 would lose its zeros and a long code its last digits.
CODES = r"0\d+|-?\d{16,}"
SAVED_INDEX = r"Unnamed: 0(?:\.\d+)*|__index_level_\d+__"
OVERLAPPING = "overlapping group"  # The role.
_SAMPLE = 2000
_THREADS = 2  # Arrow lets other threads run. More would hold more columns in memory at once.
_CHOICES = {
    "decimal": ("point", "comma"),
    "date_order": DATE_ORDERS,
    "summary_rows": ("drop", "keep"),
}


class Cells:
    """A column of N cells with K distinct values. All arrays but `codes` are [K].

    Attributes:
        kind: "category", "number", "date" or "compound", if the user or the column's type says so.
        codes: Each cell's position among the distinct values, [N].
        texts: Those values in an Arrow array, or None if the column is held as numbers.
        point, comma, units: What `parse_numbers` makes of them.
        is_missing: Whether a value surely stands for a missing one.
        is_doubtful: Whether it may, as NA does.
        counts: How many cells hold it.
        filled: Whether it occurs, and is no mark for a missing one.
        has_digits: Whether it also holds a number, whatever surrounds that.
        read_as, gaps: What became of the column and how many cells it lacks, for the user to see.
    """

    def __init__(self, name: str, column: pd.Series, kind: str, missing: Sequence[str]) -> None:
        """From a column of any dtype, with further words for a missing value."""
        self.name, self.kind, self.read_as = name, kind, ""
        self.texts: pa.Array = None
        marks = [float(word) for word in missing if re.fullmatch(NUMBER, word)]
        if kind == "category" or (numbers := _plain_numbers(column)) is None:
            codes = self._parse_texts(column, missing)
        else:
            self.kind = {"M": "date", "m": "number"}.get(column.dtype.kind, kind)
            codes, self.point = np.arange(len(column), dtype=np.int32), numbers
            self.comma = (
                np.broadcast_to(np.nan, len(codes)) if column.dtype.kind == "O" else numbers
            )
            self.units = pd.Categorical.from_codes(np.zeros(len(codes), np.int8), [""])
            self.is_missing, self.is_doubtful = np.isnan(numbers), np.zeros(len(codes), bool)
        self.is_missing |= np.isin(self.point, marks)
        self.set_rows(codes)

    def _parse_texts(self, column: pd.Series, missing: Sequence[str]) -> np.ndarray:
        if not self.kind and (column.dtype.name == "category" or column.dtype.kind == "b"):
            self.kind = "category"
        try:
            codes, values = pd.factorize(column, use_na_sentinel=False)
        except (TypeError, NotImplementedError):
            (codes, values), self.kind = pd.factorize(column.map(str)), "compound"
        if not isinstance(values.dtype, pd.StringDtype):
            values = ["" if pd.isna(value) else as_text(value) for value in values]
        stripped = pd.Series(values, dtype="string[pyarrow]").fillna("").str.strip()
        self.texts = texts = pa.table({"texts": stripped})["texts"].combine_chunks()
        self.point, self.comma, self.units = parse_numbers(texts, any_prefix=self.kind == "number")
        marks = missing if self.kind == "category" else [*missing, "null"]
        self.is_missing, self.is_doubtful = np.zeros((2, len(texts)), bool)
        words = texts.filter(is_word := np.isnan(self.point) | (self.units != ""))
        self.is_missing[is_word] = matches(
            words, "|".join([_MISSING, *(rf"\Q{w}\E" for w in marks)])
        )
        self.is_doubtful[is_word] = matches(words, _DOUBTFUL) & ~self.is_missing[is_word]
        return codes

    def set_rows(self, codes: np.ndarray) -> None:
        """Makes these the column's cells."""
        self.codes, self.counts = codes, np.bincount(codes, minlength=len(self.point))
        self.filled = (self.counts > 0) & ~self.is_missing & ~self.is_doubtful
        self.has_digits = self.filled & ~(np.isnan(self.point) & np.isnan(self.comma))
        self.gaps = int(self.counts[self.is_missing].sum())

    def match(self, pattern: str) -> np.ndarray:
        """Whether each value occurs, and is text of this form."""
        return (self.counts > 0) & (self.texts is not None and matches(self.texts, pattern))

    def words(self, chosen: np.ndarray) -> list[str]:
        """The values at these positions, or where a mask is true, as text."""
        if self.texts is not None:
            return self.texts.take(np.arange(len(self.point))[chosen]).to_pylist()
        values = self.point[chosen]
        return [*map(as_text, values.astype("M8[s]") if self.kind == "date" else values)]

    def as_written(self) -> np.ndarray:
        """Each cell's text, as objects [N]. Equal cells share one string."""
        words = self.words(every := np.arange(len(self.point)))
        if self.texts is None:
            words = ["" if self.is_missing[at] else words[at] for at in every]
        return np.fromiter(words, object, len(words))[self.codes]

    def first(self, chosen: np.ndarray) -> str:
        """For a message, the first cell that holds one of the values where the mask is true."""
        return self.words(self.codes[[chosen[self.codes].argmax()]])[0]


def _plain_numbers(column: pd.Series) -> np.ndarray | None:
    """The values of a column whose type is numbers or dates, or whose texts are measurements."""
    if column.dtype.kind in "mM":
        return seconds(column)
    if column.dtype.kind == "f" or (column.dtype.kind in "iu" and not column.abs().gt(2**53).any()):
        return column.to_numpy(np.float64, na_value=np.nan)
    # Measurements hardly repeat, so their texts would fill the memory. Some must show that the
    # point separates no thousands.
    sample = column.iloc[:_SAMPLE]
    is_varied = isinstance(column.dtype, pd.StringDtype) and sample.nunique() > 0.9 * _SAMPLE
    if is_varied and sample.str.fullmatch(r"-?\d+\.(?:\d\d?|\d{4,})").mean() > 0.5:
        with contextlib.suppress(ValueError):
            return _plain_numbers(
                column.mask(column.isin(["", "?", "NA"])).astype("float64[pyarrow]")
            )
    return None


@dataclasses.dataclass(frozen=True)
class Reading:
    """How a table's values are to be read. `table_dataset` describes the fields."""

    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    missing: Sequence[str] = ()
    decimal: str | None = None
    date_order: str | None = None
    summary_rows: str | None = None

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            if name not in _CHOICES:
                object.__setattr__(self, name, listed(given))
            elif given:
                object.__setattr__(self, name, choose(given, _CHOICES[name], name))


class Table:
    """A frame's parsed columns, with what the user has said about them.

    Attributes:
        cells: By the column's name.
        roles: The columns that have each role, such as "label" or "ignored".
        features: The columns that were given no role, or only a group's. Those of overlapping
            groups are none beside a text.
        positions: Where the rows that are left lie in the frame.
        reading: The user's settings, and the order of dates once a column has shown it.
        notes, faults: What the user should know, and why features are unclear.
    """

    def __init__(self, frame: pd.DataFrame, reading: Reading, **roles: Any) -> None:
        given = {"categorical": reading.categorical, "numeric": reading.numeric, **roles}
        named = named_columns(frame, (name for names in given.values() for name in listed(names)))
        self.roles = {
            role: [*dict.fromkeys(find_column(n, named, f"{role} column") for n in listed(names))]
            for role, names in given.items()
        }
        kinds = dict.fromkeys(self.roles.pop("categorical"), "category")
        for name in self.roles.pop("numeric"):
            if kinds.setdefault(name, "number") != "number":
                raise InputError(f"{name!r} is in both categorical and numeric.")
        marks: dict[str, list[str]] = {name: [] for name in named}
        for owner, _, word in (given.rpartition("=") for given in reading.missing):
            for name in [find_column(owner, named, "column in missing")] if owner else named:
                marks[name].append(word)
        with concurrent.futures.ThreadPoolExecutor(_THREADS) as pool:
            parsed = pool.map(lambda n: Cells(n, named[n], kinds.get(n, ""), marks[n]), named)
            self.cells = dict(zip(named, parsed, strict=True))
        free = ["group"] if self.roles.get("text") else ["group", OVERLAPPING]
        taken = {name for role, names in self.roles.items() if role not in free for name in names}
        self.features = [n for n in named if n not in taken and not re.fullmatch(SAVED_INDEX, n)]
        self.reading, self.attrs = reading, frame.attrs
        self.positions, self.notes = np.arange(len(frame)), list(frame.attrs.get("notes", ()))
        self.faults: list[str] = []

    def summary(self) -> tuple[ColumnSummary, ...]:
        """Each column's role and type so far, its missing cells and a few of its values."""
        found = []
        for name, cells in self.cells.items():
            roles = ", ".join(role for role, names in self.roles.items() if name in names)
            kind = cells.read_as or {"": "", "ignored": "", "text": "text"}.get(roles, "names")
            first = cells.codes[:1000]
            words = [word[:30] for word in dict.fromkeys(cells.words(first[cells.filled[first]]))]
            role = roles.replace(", ignored", "") or "left out"
            found.append(ColumnSummary(name, role, kind, cells.gaps, tuple(words[:3])))
        return tuple(found)


def as_text(value: Any) -> str:
    """A value as a person would write it: 2 for 2.0, and a date without its midnight."""
    text = name_of(value).strip()
    return text if isinstance(value, str) else re.sub("[ T]00:00:00$", "", text)


def folded(text: str) -> str:
    """What is left when letter case, spacing and a final full stop make no difference."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().removesuffix(".").split())


def listed(given: Any) -> tuple[str, ...]:
    """No name, one or several, as a tuple."""
    names = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(tidy_text(as_text(name)) for name in names if name not in (None, ""))


def named_columns(frame: pd.DataFrame, settled: Iterable[str] = ()) -> dict[str, pd.Series]:
    """The columns by their names as text, with one copy of a column that is there twice.

    Another column with the same name is called `NAME.1`, and must be among `settled`.
    """
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"The table must be a pandas DataFrame, not {type(frame).__name__}.")
    columns: dict[str, pd.Series] = {}
    allowed = {name.casefold() for name in listed(settled)}
    for header, column in frame.items():
        name = tidy_text(as_text(header))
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
    if (wanted := tidy_text(as_text(name))) in names:
        return wanted
    alike = [other for other in names if other.casefold() == wanted.casefold()]
    if len(alike) > 1:
        raise InputError(f"The {what} {name!r} could be {alike[0]!r} or {alike[1]!r}. Say which.")
    if not alike:
        raise unknown(name, names, what)
    return alike[0]
