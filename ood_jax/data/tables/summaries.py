"""Finds a spreadsheet's rows of totals and averages, which would pass for examples."""

import itertools
from collections.abc import Collection, Iterator

import numpy as np

from ood_jax.data.dataset import MAX_WHOLE_CLASSES
from ood_jax.data.tables.cells import OVERLAPPING, Cells, Table
from ood_jax.errors import InputError, some

_LAST_ROWS = 8  # Several statistics may follow the data.
_MAX_SUBTOTALS, _MAX_ODD_ROWS, _MAX_COMPARED = 2000, 20, 8
_TOLERANCE = 1e-3  # Saved numbers are rounded, so their sum may differ a little from the total.
_WORDS = r"(?:sub-?)?totals?|sum|average|avg|mean|median"
_WHOLE_WORDS = rf"(?:grand |overall )?(?:{_WORDS}|std\.? ?dev|stdev|minimum|maximum)\.?:?"
_SHORT_WORDS = r"(?:sd|std|se|min|max|count|n)\.?:?"


def keep_examples(table: Table, kept: np.ndarray, label: Cells | None = None) -> None:
    """Narrows a table to the rows that are kept[N], and refuses or drops its summaries.

    A few fractions among a `label` of whole classes are taken for summaries too.
    """
    policy = table.reading.summary_rows
    # A review may say no more than "Average", and a share among 0s and 1s may be their mean.
    passed = *table.roles.get("text", ()), *table.roles.get(OVERLAPPING, ())
    others = [one for name, one in table.cells.items() if name not in passed]
    found = _summaries(others, len(kept)) | _stray_fractions(label)
    found &= kept & (policy != "keep")
    numbers = [f"{row + 1:,}" for row in np.flatnonzero(found)]
    if numbers and not policy:
        values = (c.words(c.codes[[found.argmax()]])[0] for c in table.cells.values())
        more = f", as do rows {some(numbers[1:])}" if numbers[1:] else ""
        raise InputError(
            f"Row {numbers[0]} of the table ({', '.join(values)[:120]}) looks like a total or an "
            f"average of other rows{more}. Set summary_rows=drop to leave out such rows, or "
            "summary_rows=keep if they are data."
        )
    if numbers:
        table.notes.append(f"Dropped the totals or averages in rows {some(numbers)}.")
    if not (kept := kept & ~found).all():
        table.positions = table.positions[kept]
        for cells in table.cells.values():
            cells.set_rows(cells.codes[kept])


def _summaries(table: Collection[Cells], count: int) -> np.ndarray:
    """Numbers alone could agree by chance, so a row must also be odd, or far above its terms."""
    found, is_odd, rows = np.zeros(count, bool), np.zeros(count, bool), np.arange(count)
    numbers = [values for cells in table if (values := _numbers(cells)) is not None]
    texts = [cells for cells in table if (cells.filled & ~cells.has_digits).any()]
    for marked in _odd_rows(texts, numbers):
        is_odd |= marked
        if 2 <= marked.sum() <= _MAX_SUBTOTALS:
            blocks = itertools.pairwise([-1, *rows[marked]])
            tests = (_sums_up(numbers, row, slice(last + 1, row), True) for last, row in blocks)
            # The first few show whether there is a pattern.
            if any(hits := [*itertools.islice(tests, 3)]):
                hits += tests
                found[rows[marked][hits]] |= sum(hits) >= max(2, len(hits) / 2)
    edges = np.r_[rows[1:][-_LAST_ROWS:], rows[:1]]
    for cells in texts:
        # A rare category may be called average, but then its row has its other cells too.
        is_said = (cells.match(_WHOLE_WORDS) & (cells.counts == 1))[cells.codes[edges]]
        found[edges] |= is_said & (count > _MAX_ODD_ROWS or cells.match(".*total.*|sum:?").any())
        if cells.filled.sum() <= min(count / 10, _MAX_ODD_ROWS):  # Elsewhere SD is a state.
            found[edges] |= (cells.match(_SHORT_WORDS) & (cells.counts == 1))[cells.codes[edges]]
    peaks = (abs(v[edges]) > np.fmax.reduce(abs(v[1:-_LAST_ROWS]), initial=0) for v in numbers)
    suspects = edges[np.any([is_odd[edges], *peaks], axis=0)]
    for row in [*suspects, *rows[is_odd]] if is_odd.sum() <= _MAX_ODD_ROWS else suspects:
        others = ~found & (rows < row if row >= count - _LAST_ROWS else rows != row)
        found[row] |= others.sum() >= 5 and _sums_up(numbers, row, others, is_odd[row])
    last = edges[:-1]
    found[last] |= is_odd[last] & np.logical_or.accumulate(found[last])
    return found


def _stray_fractions(label: Cells | None) -> np.ndarray | bool:
    if label is None or label.kind or (values := _numbers(label)) is None:
        return False
    is_fraction = values % 1 > 0
    if not 0 < is_fraction.sum() <= min(len(values) / 10, _MAX_SUBTOTALS):
        return False
    sizes = np.unique(values[values % 1 == 0], return_counts=True)[1]
    return is_fraction & (2 <= np.sum(sizes >= 5) <= len(sizes) <= MAX_WHOLE_CLASSES)


def _numbers(cells: Cells) -> np.ndarray | None:
    """The column's numbers [N], if it mostly holds numbers that vary."""
    if cells.kind not in ("", "number") or 2 * cells.has_digits.sum() <= cells.filled.sum():
        return None
    values = cells.point
    if not np.isfinite(values).all() or cells.is_missing.any():
        values = np.where(np.isnan(values), cells.comma, values)
        values[~cells.filled | np.isinf(values)] = np.nan
    return values[cells.codes] if np.fmax.reduce(values) > np.fmin.reduce(values) else None


def _odd_rows(texts: list[Cells], numbers: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Sets of rows with what few others have: a fraction, a gap, a word or a name of their own."""
    marks = [np.rint(v) != v for v in numbers if np.mean(np.rint(v[:99]) == v[:99]) > 0.5]
    for cells in texts:
        is_alone = cells.filled & (~cells.has_digits | (cells.units != "")) & (cells.counts == 1)
        kinds = cells.match(rf".*\b(?:{_WORDS})\b.*"), cells.is_missing, is_alone
        marks += [kind[cells.codes] for kind in kinds]
    return (marked for marked in marks if 0 < 3 * marked.sum() <= len(marked))


def _sums_up(numbers: list[np.ndarray], row: int, span: slice | np.ndarray, is_odd: bool) -> bool:
    """Whether half of the row's numbers sum those in the span, or most sum or average them."""
    sums = means = filled = 0
    stands_out = is_odd
    own = (values for values in numbers if abs(values[row]) > 0)
    for values in itertools.islice(own, _MAX_COMPARED):
        value, part = values[row], values[span]
        if len(part := part[~np.isnan(part)]) < 2:
            continue
        filled += 1
        if abs(part.sum() / value - 1) <= _TOLERANCE and np.count_nonzero(part) >= 2:
            sums += 1
            stands_out |= bool(np.count_nonzero(part) >= 5 and abs(value) >= 2 * abs(part).max())
        # Half of the last digit that was saved, which says little of a value like all the others.
        rounding = 0.51 / 10 ** len(np.format_float_positional(value).partition(".")[2])
        slack = rounding if value % 1 and not (part % 1).any() else min(rounding, part.std() / 20)
        means += abs(part.mean() - value) <= max(slack, 1e-6 * abs(value))
    is_mean = is_odd and means > 0 and sums + means >= 0.75 * filled
    return bool(is_mean or (stands_out and sums > 0 and 2 * sums >= filled))
