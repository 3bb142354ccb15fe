"""From the columns of a DataFrame to numbers, in a way that can be saved and applied again."""

from __future__ import annotations

import collections
import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ood_jax.data.tables.cells import Cells, find_column, folded, named_columns
from ood_jax.data.tables.columns import (
    MAX_SCALE,
    decimal_mark,
    read_quantity,
    require_numbers,
    unclear,
)
from ood_jax.data.tables.identifiers import is_identifier
from ood_jax.data.tables.numbers import NUMBER
from ood_jax.data.tables.table import Reading, Table
from ood_jax.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

MAX_CATEGORIES = 256
MAX_WIDTH = 10_000

_AMOUNT = r"\D{1,5}\d{1,3}(?:,\d{3})+(?:\.\d+)?|\D{1,4} \d+[.,]\d\d"
_ANY_AMOUNT = r"\D{1,6}[\d,. ]+[.,]\d\d?|[\d,. ]+[.,]\d\d?\D{1,6}"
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
        unit: What surrounded the numbers, such as "$_" or "_%".
    """

    name: str
    kind: str
    values: tuple[str, ...] = ()
    offset: float = 0.0
    indicator: bool = False
    unit: str = ""

    @property
    def width(self) -> int:
        """How many inputs it gives a model, with one for each category."""
        return len(self.values) or 1 + self.indicator


# A column's feature with its values [N]; why it is left out; or why it is unclear.
Fitted = tuple[Feature, np.ndarray] | str | InputError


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
        reading: The settings that the table was read with, which new tables are read with too.
    """

    features: tuple[Feature, ...]
    notes: tuple[str, ...] = ()
    reading: Reading = dataclasses.field(default_factory=Reading)

    @classmethod
    def fit(cls, frame: pd.DataFrame, **settings: Any) -> Self:
        """Decides from all the rows what each column holds. `settings` are `table_dataset`'s."""
        table = Table(frame, Reading(**settings))
        return cls.of(fit_features(table), table)

    @classmethod
    def of(cls, fitted: Mapping[str, Fitted], table: Table) -> Self:
        """The encoder of these features. It refuses all that are unclear at once."""
        if faults := [str(one) for one in fitted.values() if isinstance(one, InputError)]:
            more = f"{len(faults) - 5} more columns are unclear. `ood-jax inspect` lists them all."
            raise InputError("\n".join([*faults[:5], more][: len(faults)]))
        features = tuple(one[0] for one in fitted.values() if isinstance(one, tuple))
        if not features:
            raise InputError(" ".join(["No column is left to learn from.", *table.notes]))
        if sum(feature.width for feature in features) > MAX_WIDTH:
            widest = sorted(features, key=lambda feature: -feature.width)[:3]
            raise InputError(
                f"With one feature per category, the table has over {MAX_WIDTH:,} features, "
                "which is the limit. Ignore some columns. Among the widest are "
                f"{', '.join(f'{f.name!r} ({f.width})' for f in widest)}."
            )
        # A new table need not have the other columns.
        names, given = {"", *(f.name.casefold() for f in features)}, table.reading
        numeric = [name for name in given.numeric if name.casefold() in names]
        missing = [word for word in given.missing if word.rpartition("=")[0].casefold() in names]
        reading = Reading((), numeric, missing, decimal_mark(table), given.date_order)
        return cls(features, tuple(table.notes), reading)

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`, also after a trip through JSON."""
        features = (Feature(**{**f, "values": tuple(f["values"])}) for f in fields["features"])
        return cls(tuple(features), tuple(fields["notes"]), Reading(**fields.get("reading", {})))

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
        named = named_columns(frame, (f.name for f in self.features))
        own = {f.name: named[find_column(f.name, named, "column")].array for f in self.features}
        texts = [feature.name for feature in self.features if feature.values]
        table = Table(type(frame)(own), dataclasses.replace(self.reading, categorical=texts))
        return self.stacked([_values(feature, table) for feature in self.features])

    def stacked(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """`encode`'s x, from each feature's categories or quantities [N]."""
        x, at = np.empty((len(values[0]), len(self.categories)), np.float32), 0
        for feature, own in zip(self.features, values, strict=True):
            x[:, at] = own - feature.offset
            if feature.indicator:
                x[:, at + 1] = np.isnan(own)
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


def fit_features(table: Table) -> dict[str, Fitted]:
    """What becomes of each column that could be a feature."""
    fitted: dict[str, Fitted] = {}
    for name in table.features:
        try:
            fitted[name] = _fit(table, table.cells[name])
        except InputError as error:  # Go on, so that one command can settle them all.
            fitted[name] = error
        if isinstance(reason := fitted[name], str):
            table.notes.append(f"Column {name!r} was left out, since {reason}.")
    return fitted


def _fit(table: Table, cells: Cells) -> Fitted:
    found = read_quantity(table, cells.name)
    if not cells.filled.any():
        return "it has no values"
    if found:
        require_numbers(cells, found.values)
    try:
        if (
            found
            and found.kind == "number"
            and not (cells.kind or found.unit)
            and is_identifier(cells, found.values)
        ):
            return f"it identifies rows. Set numeric={cells.name} if it is a quantity"
    except InputError:
        if cells.name not in table.roles.get("group", ()):
            raise
        found = None  # Numbers that name groups are codes.
    if found is None:
        return _fit_category(cells, table.notes)
    missing = np.isnan(found.values)
    distinct = np.unique(found.values[~missing])
    middle, spread = float(distinct[len(distinct) // 2]), np.ptp(distinct)
    # Float32 has 24 bits, which a large constant part would use up.
    offset = middle if abs(middle) >= 2**24 or abs(middle) > 2**10 * spread > 0 else 0.0
    if (largest := np.abs(distinct).max()) > 1e38:
        raise InputError(
            f"Column {cells.name!r} holds {largest}, and the limit is 1e38. List it in missing."
        )
    return Feature(
        cells.name, found.kind, (), offset, bool(missing.any()), found.unit
    ), found.values


def _fit_category(cells: Cells, notes: list[str]) -> Fitted:
    said, filled, counts = f"Column {cells.name!r}", cells.filled, cells.counts
    is_unique = filled.sum() >= max(10, 0.9 * counts[filled].sum())
    amounts = cells.match(f"{_AMOUNT}|{_ANY_AMOUNT}" if is_unique else _AMOUNT)
    if not cells.kind and filled.sum() > MAX_SCALE and amounts[filled].mean() > 0.5:
        raise unclear(cells.name, f"may hold numbers, such as {cells.first(amounts)!r}")
    if is_unique:
        return "nearly every row has a value of its own"
    if cells.match(_TIME_OR_MONTH)[filled].mean() > 0.5:
        notes.append(f"{said} seems to hold times or partial dates, but was read as categories.")
    # Among codes such as EU and APAC, NA is one of them.
    is_coded = bool(cells.kind) or cells.match("(?-i:[A-Z]{2,5})")[filled].mean() > 0.5
    present = (counts > 0) & ~cells.is_missing & (is_coded or ~cells.match("na"))
    totals = collections.Counter({"": counts[~present].sum()})
    for word, count in zip(cells.words(present), counts[present].tolist(), strict=True):
        totals[folded(word)] += count
    ranked = sorted((-count, word) for word, count in totals.items() if count)
    if rare := ranked[MAX_CATEGORIES:]:
        notes.append(
            f"{said} has {len(ranked):,} categories. The {MAX_CATEGORIES} commonest were kept, "
            f"and {-sum(count for count, _ in rare):,} rows have none of them."
        )
    feature = Feature(cells.name, "category", tuple(sorted(w for _, w in ranked[:MAX_CATEGORIES])))
    return feature, _codes(feature, cells)


def _codes(feature: Feature, cells: Cells) -> np.ndarray:
    codes: dict[Any, int] = {value: code for code, value in enumerate(feature.values)}
    # Another program may have saved the category 1.50 as 1.5, or 007 as 7.
    codes |= {float(value): code for value, code in codes.items() if re.fullmatch(NUMBER, value)}
    found, present = np.full(len(cells.point), codes.get("", -1)), ~cells.is_missing
    for at, word in zip(np.flatnonzero(present), map(folded, cells.words(present)), strict=True):
        other = "" if word in ("na", "nat", "nan", "null") else cells.units[at] or cells.point[at]
        found[at] = codes.get(word, codes.get(other, -1))
    return found[cells.codes]


def _values(feature: Feature, table: Table) -> np.ndarray:
    """A new table's categories or quantities [N], which must be written as the fitted ones were."""
    cells = table.cells[feature.name]
    if feature.values:
        return _codes(feature, cells)
    if (cells.units[cells.filled] == feature.unit).all() and feature.unit:
        table.cells[feature.name] = dataclasses.replace(cells, kind="number")
    found = read_quantity(table, feature.name)
    if found and not cells.filled.any():
        return found.values
    if found and found.kind == feature.kind and not (np.abs(found.values) > 1e38).any():
        # A workbook keeps a percentage as a fraction, and a currency apart from its number.
        is_bare = not found.unit and not (feature.unit == "_%" and (np.abs(found.values) > 1).any())
        if is_bare or found.unit == feature.unit or not (feature.unit or found.unit == "_%"):
            return found.values
    stray = cells.filled & ~cells.has_digits
    value = cells.first(stray if stray.any() else cells.filled)
    example = f" such as {feature.unit.replace('_', '5')}" * bool(feature.unit)
    raise InputError(
        f"Column {cells.name!r} should hold {feature.kind}s{example}, but has {value!r}."
    )
