"""From the columns of a DataFrame to numbers, in a way that can be saved and applied again."""

from __future__ import annotations

import dataclasses
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ood_jax.data.table_cells import (
    MISSING,
    NUMBER,
    Cells,
    are_identifiers,
    find_column,
    kind_of,
    named_columns,
    read_dates,
    read_numbers,
    scale_note,
)
from ood_jax.data.table_dates import seconds
from ood_jax.errors import InputError, some

if TYPE_CHECKING:
    import pandas as pd

MAX_CATEGORIES = 256
MAX_WIDTH = 10_000

_TIME_OR_MONTH = r"\d\d?:\d\d.*|\d{4}[-/]\d\d|\d\d?/\d{4}|\d\d-\d\d-\d\d"


@dataclasses.dataclass(frozen=True)
class Feature:
    """How one column of the table becomes numbers.

    Attributes:
        name: The column.
        kind: "number", "date" (seconds since 1970) or "category".
        values: The categories in lower case, sorted; "" is the missing one.
        offset: What is subtracted from a quantity, so that float32 keeps its differences.
        indicator: Whether a 0/1 column follows that says where the quantity is missing.
    """

    name: str
    kind: str
    values: tuple[str, ...] = ()
    offset: float = 0.0
    indicator: bool = False


@dataclasses.dataclass(frozen=True)
class TableEncoder:
    """Turns tables into float32 [N, D]. It neither scales nor expands categories to one-hot.

    Numbers, dates and durations are quantities. Text, booleans and pandas' `category` dtype are
    categories, whatever their letter case. `dataclasses.asdict` gives plain values for JSON, and
    `from_dict` takes them back.

    >>> import pandas as pd
    >>> encoder = TableEncoder.fit(pd.DataFrame({"age": [30, None], "job": ["vet", "Cook"]}))
    >>> encoder.feature_names, encoder.categories
    (('age', 'age is missing', 'job=cook', 'job=vet'), (0, 0, 2))
    >>> encoder.encode(pd.DataFrame({"job": ["VET", "spy"], "age": ["?", "41"]})).tolist()
    [[nan, 1.0, 1.0], [41.0, 0.0, -1.0]]

    Attributes:
        features: The columns that are used, in order.
        notes: What fitting did that the user should know.
    """

    features: tuple[Feature, ...]
    notes: tuple[str, ...] = ()

    @classmethod
    def fit(cls, frame: pd.DataFrame) -> Self:
        """Decides from all the rows, in any order, what each column holds."""
        features: list[Feature] = []
        notes: list[str] = []
        faults: dict[str, InputError] = {}
        width = 0
        for name, column in named_columns(frame).items():
            try:
                feature = _fit(name, column, notes)
            except InputError as error:  # Go on, so that one edit of the file can mend them all.
                faults[name] = error
                continue
            if feature is None:
                continue
            features.append(feature)
            width += _width(feature)
            if width > MAX_WIDTH:
                widest = sorted(features, key=_width, reverse=True)[:3]
                raise InputError(
                    f"With one feature per category, the table has over {MAX_WIDTH:,} features, "
                    "which is the limit. Ignore some columns. Among the widest are "
                    f"{', '.join(f'{f.name!r} ({_width(f)})' for f in widest)}."
                )
        if faults:
            first, *others = faults
            also = f" Check {some(map(repr, others))} too." if others else ""
            raise InputError(f"{faults[first]}{also}")
        if not features:
            raise InputError(" ".join(["No column is left to learn from.", *notes]))
        return cls(tuple(features), tuple(notes))

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`, also after a trip through JSON."""
        features = (Feature(**{**f, "values": tuple(f["values"])}) for f in fields["features"])
        return cls(tuple(features), tuple(fields["notes"]))

    @property
    def categories(self) -> tuple[int, ...]:
        """For each of the D columns of `encode`, its number of categories, or 0 for a quantity."""
        return tuple(len(f.values) for f in self.features for _ in range(1 + f.indicator))

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the features once each category column is expanded, in place, to one-hot."""
        names = []
        for f in self.features:
            missing = f"{f.name} is missing"
            names += [f"{f.name}={value}" if value else missing for value in f.values] or [f.name]
            names += [missing] * f.indicator
        return tuple(names)

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """Float32 [N, D], from a table that has the fitted columns in any order, among others.

        A category is one of 0, 1, ..., or -1 if it is not among those kept. A missing quantity is
        NaN, and has an indicator only if some were missing in the fitted table.
        """
        columns = named_columns(frame)
        x = np.empty((len(frame), len(self.categories)), np.float32)
        at = 0
        for feature in self.features:
            column = columns[find_column(feature.name, columns, "column")]
            if feature.kind == "category":
                x[:, at] = _codes(feature, column)
            else:
                x[:, at] = _quantity(feature.name, column, feature.kind) - feature.offset
            if feature.indicator:
                x[:, at + 1] = np.isnan(x[:, at])
            at += 1 + feature.indicator
        return x

    def one_hot(self, x: np.ndarray) -> np.ndarray:
        """`encode`'s x[N, D] with a 0/1 column for each category: float32 [N, feature_names]."""
        return one_hot_columns(x, self.categories)


def one_hot_columns(x: np.ndarray, categories: Sequence[int]) -> np.ndarray:
    """x[N, D] as float32, with a 0/1 column for each of a column's categories, if it has any."""
    wide, at = np.empty((len(x), sum(max(count, 1) for count in categories)), np.float32), 0
    for column, count in zip(x.T[..., None], categories, strict=True):
        wide[:, at : at + max(count, 1)] = column == np.arange(count) if count else column
        at += max(count, 1)
    return wide


def _width(feature: Feature) -> int:
    return len(feature.values) or 1 + feature.indicator


def _fit(name: str, column: pd.Series, notes: list[str]) -> Feature | None:
    if column.dtype.kind == "c":
        raise InputError(f"Column {name!r} holds complex numbers. Give each part a column.")
    if column.dtype.kind in "iufmM":
        kind = "date" if column.dtype.kind == "M" else "number"
        return _fit_quantity(name, column, kind, notes)
    cells = Cells.of(name, column)
    if are_identifiers(cells):
        return _fit_category(cells, notes)
    kind = "text" if column.dtype.name == "category" else kind_of(cells)
    if kind in ("number", "date"):
        return _fit_quantity(name, column, kind, notes)
    if kind == "scale":
        notes.append(scale_note(cells))
    return _fit_category(_folded(cells), notes)


def _fit_quantity(name: str, column: pd.Series, kind: str, notes: list[str]) -> Feature | None:
    values = _quantity(name, column, kind)
    missing = np.isnan(values)
    distinct = np.unique(values[~missing])
    if not distinct.size:
        notes.append(f"Column {name!r} was left out, since it has no values.")
        return None
    if len(distinct) == len(values) >= 20 and (np.diff(distinct) == 1).all():
        notes.append(f"Column {name!r} is a feature, but seems to number the rows. Ignore it?")
    middle, spread = distinct[len(distinct) // 2], np.ptp(distinct)
    # Float32 has 24 bits, which a large constant part would use up.
    is_far = abs(middle) >= 2**24 or abs(middle) > 2**10 * spread > 0
    return Feature(name, kind, (), float(middle) if is_far else 0.0, bool(missing.any()))


def _fit_category(cells: Cells, notes: list[str]) -> Feature | None:
    said = f"Column {cells.name!r}"
    if not (cells.texts != "").any():
        notes.append(f"{said} was left out, since it has no values.")
        return None
    if cells.one_per_row():
        notes.append(f"{said} was left out, since nearly every row has a value of its own.")
        return None
    if cells.mostly(cells.match(_TIME_OR_MONTH)):
        notes.append(f"{said} seems to hold times or partial dates, but was read as categories.")
    ranked = sorted(zip((-cells.counts()).tolist(), cells.texts, strict=True))
    if rare := ranked[MAX_CATEGORIES:]:
        notes.append(
            f"{said} has {len(ranked):,} categories. The {MAX_CATEGORIES} commonest were kept, "
            f"and {-sum(count for count, _ in rare):,} rows have none of them."
        )
    return Feature(cells.name, "category", tuple(sorted(t for _, t in ranked[:MAX_CATEGORIES])))


def _quantity(name: str, column: pd.Series, kind: str) -> np.ndarray:
    """Float64 [N]."""
    if column.dtype.kind in ("M" if kind == "date" else "m"):
        return seconds(column)
    if kind == "date":
        return read_dates(Cells.of(name, column))
    if column.dtype.kind in "iuf":
        values = column.to_numpy(np.float64, na_value=np.nan)
    else:
        values = read_numbers(Cells.of(name, column))
    if (huge := np.abs(values) > 1e38).any():
        raise InputError(
            f"Column {name!r} holds {values[huge.argmax()]}, and the limit is 1e38. Leave the "
            "cell empty if it is missing, or ignore the column."
        )
    return values


def _folded(cells: Cells) -> Cells:
    texts = (unicodedata.normalize("NFKC", text).casefold() for text in cells.texts)
    return cells.renamed(" ".join(t.removesuffix(".").split()) for t in texts).without(MISSING)


def _codes(feature: Feature, column: pd.Series) -> np.ndarray:
    cells = _folded(Cells.of(feature.name, column))
    codes = {value: code for code, value in enumerate(feature.values)}
    found = np.array([codes.get(text, -1) for text in cells.texts], int)
    if column.dtype.kind in "iuf":
        # A table that lacks the column's words is read as numbers, and 1.50 arrives as 1.5.
        numbers = {float(v): code for v, code in codes.items() if re.fullmatch(NUMBER, v)}
        for i in np.flatnonzero((found < 0) & (cells.texts != "")):
            found[i] = numbers.get(float(cells.texts[i]), -1)
    return found[cells.codes]
