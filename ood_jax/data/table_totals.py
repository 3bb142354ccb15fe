"""Finds a spreadsheet's rows of totals, which would pass for one huge example."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ood_jax.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

# Averages and a footer may follow a total.
LAST_ROWS = 5
# Saved numbers are rounded, so their sum may differ a little from the saved total.
_TOLERANCE = 1e-3
# The first few subtotals show the pattern.
_SEARCHED_ROWS, _SEARCHED_SUBTOTALS = 100_000, 100


def refuse_totals(columns: Mapping[str, pd.Series], is_used: np.ndarray) -> None:
    """Refuses a total or subtotal among the rows where is_used[N] is true."""
    numbers = [c for c in columns.values() if c.dtype.kind in "iuf"]
    texts = [c for c in columns.values() if c.dtype.kind == "O"]
    if not numbers:
        return
    for row in itertools.chain(_subtotals(numbers, texts), _grand_totals(numbers)):
        if is_used[row]:
            shown = ", ".join(str(v) for c in columns.values() for v in c.iloc[[row]].dropna())
            raise InputError(
                f"Row {row + 1:,} of the table ({shown[:120]}) looks like a total of other rows. "
                "Remove all totals and subtotals."
            )


def _grand_totals(numbers: Sequence[pd.Series]) -> Iterator[int]:
    """Rows at either end that sum the others. With no word to go by, the sum must stand out."""
    count = len(numbers[0])
    spans = [(row, slice(0, row)) for row in range(max(count - LAST_ROWS, 1), count)]
    for row, span in [*spans, (0, slice(1, count))]:
        parts = _summed((_floats(column) for column in numbers), row, span)
        if any(np.count_nonzero(p) >= 5 and abs(p.sum()) >= 2 * np.abs(p).max() for p in parts):
            yield row


def _subtotals(numbers: Sequence[pd.Series], texts: Sequence[pd.Series]) -> Iterator[int]:
    """Rows that say "total", if most of them sum the rows since the last. "Total loss" does not."""
    for column in texts:
        cells = column.iloc[:_SEARCHED_ROWS].to_numpy(object)
        rows = [i for i, cell in enumerate(cells) if type(cell) is str and "total" in cell.lower()]
        spans = list(itertools.pairwise([-1, *rows[:_SEARCHED_SUBTOTALS]]))
        found = []
        for last, row in spans:
            block = (_floats(number.iloc[last + 1 : row + 1]) for number in numbers)
            if any(np.count_nonzero(part) >= 2 for part in _summed(block, -1, slice(-1))):
                found.append(row)
        if len(found) >= max(2, len(spans) / 2):
            yield from found


def _summed(columns: Iterator[np.ndarray], row: int, span: slice) -> list[np.ndarray]:
    """The spans that add up to the row's numbers, if those of half its numbers do."""
    parts, filled = [], 0
    for values in columns:
        filled += bool(values[row])
        if values[row] and abs(values[span].sum() / values[row] - 1) <= _TOLERANCE:
            parts.append(values[span])
    return parts if 2 * len(parts) >= filled else []


def _floats(column: pd.Series) -> np.ndarray:
    values = column.to_numpy(np.float64, na_value=np.nan)
    return np.where(np.isfinite(values), values, 0)
