"""The built-in metrics. Each is a function of sums over rows.

So one pass gives its value on every cell, and a subtraction gives its value without a block.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ood_jax.analysis.metrics.metric import Metric, Predictions
from ood_jax.analysis.statistics import mean_of_defined

CALIBRATION_BINS = 15


class _Bins(NamedTuple):
    """Each row's cell, and the bin that it is summed in: its cell, or a block of its cell."""

    cell: np.ndarray
    cells: int
    place: np.ndarray
    size: int

    def sum(self, weights: np.ndarray | None = None) -> np.ndarray:
        """[size]. Without weights, it counts the rows."""
        return np.bincount(self.place, weights, self.size)

    def sum_by(self, kind: np.ndarray, kinds: int, weights: np.ndarray | None = None) -> np.ndarray:
        """[size, kinds]."""
        return np.bincount(self.place * kinds + kind, weights, self.size * kinds).reshape(-1, kinds)

    def of_cell(self, weights: np.ndarray | None = None) -> np.ndarray:
        """For each row, the sum over its cell, [N]."""
        return np.bincount(self.cell, weights, self.cells)[self.cell]


Sums = Sequence[np.ndarray]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Summed(Metric):
    tally: Callable[[Predictions, _Bins], Sums]
    finish: Callable[..., np.ndarray]

    def by_cell(self, predictions: Predictions, cell: np.ndarray, cells: int) -> np.ndarray:
        if not len(cell):
            return np.full(cells, np.nan)
        cell = np.asarray(cell, int)
        return self.finish(*self.tally(predictions, _Bins(cell, cells, cell, cells)))

    def shifts(
        self, predictions: Predictions, cell: np.ndarray, cells: int, rows: np.ndarray
    ) -> np.ndarray:
        if not len(cell):
            return np.full((cells, self.BLOCKS), np.nan)
        cell = np.asarray(cell, int)
        bins = _Bins(cell, cells, cell * self.BLOCKS + self.blocks_of(rows), cells * self.BLOCKS)
        parts = [a.reshape(cells, self.BLOCKS, *a.shape[1:]) for a in self.tally(predictions, bins)]
        totals = [part.sum(axis=1, keepdims=True) for part in parts]
        return self.finish(*map(np.subtract, totals, parts)) - self.finish(*totals)


def _ratio(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return totals / np.where(counts > 0, counts, np.nan)


def _mean_of(score: Callable[[Predictions], np.ndarray]) -> dict[str, Any]:
    return {"tally": lambda p, bins: (bins.sum(score(p)), bins.sum()), "finish": _ratio}


def _of_label(p: Predictions) -> np.ndarray:
    return p.values[np.arange(len(p.y)), p.y]


def _log_loss(p: Predictions) -> np.ndarray:
    return -np.log(np.maximum(_of_label(p), np.finfo(float).eps))


def _brier(p: Predictions) -> np.ndarray:
    if p.classes == 2:
        return (1 - _of_label(p)) ** 2
    return np.einsum("nk,nk->n", p.values, p.values) - 2 * _of_label(p) + 1


def _calibration_sums(p: Predictions, bins: _Bins) -> Sums:
    level = np.ceil(p.confidence * CALIBRATION_BINS).astype(int).clip(1, CALIBRATION_BINS) - 1
    return bins.sum_by(level, CALIBRATION_BINS, p.is_right - p.confidence), bins.sum()


def _calibration_error(excess: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return _ratio(abs(excess).sum(axis=-1), rows)


def _r2_sums(p: Predictions, bins: _Bins) -> Sums:
    centred = p.y - bins.of_cell(p.y) / bins.of_cell()
    return bins.sum((p.values - p.y) ** 2), bins.sum(centred), bins.sum(centred**2), bins.sum()


def _r2(errors: np.ndarray, total: np.ndarray, squares: np.ndarray, rows: np.ndarray) -> np.ndarray:
    spread = squares - _ratio(total**2, rows)
    # Equal targets may leave a spread of rounding.
    return 1 - _ratio(errors, np.where(spread > 1e-9 * squares, spread, 0))


def _confusion(p: Predictions, bins: _Bins, by_group: bool = False) -> Sums:
    """For each class: its rows, those given it, and those rightly given it. [size, (G,) K]."""
    groups = max(int(p.groups.max()), 0) + 1 if by_group else 1
    # The rows that are in no group are summed in a place of their own, which is then dropped.
    start = np.where(p.groups < 0, groups, p.groups) * p.classes if by_group else 0
    sums = (
        bins.sum_by(start + kind, (groups + 1) * p.classes, weights).reshape(
            bins.size, -1, p.classes
        )
        for kind, weights in ((p.y, None), (p.answers, None), (p.y, p.is_right))
    )
    return [array[:, :groups] if by_group else array[:, 0] for array in sums]


def _f1(actual: np.ndarray, given: np.ndarray, right: np.ndarray) -> np.ndarray:
    return mean_of_defined(_ratio(2 * right, actual + given))


def _widest_range(rates: np.ndarray) -> np.ndarray:
    """From rates[..., G, K], the largest range of a class over two groups or more."""
    ranges = np.fmax.reduce(rates, axis=-2) - np.fmin.reduce(rates, axis=-2)
    return np.fmax.reduce(np.where((~np.isnan(rates)).sum(axis=-2) > 1, ranges, np.nan), axis=-1)


def _parity_gap(actual: np.ndarray, given: np.ndarray, right: np.ndarray) -> np.ndarray:
    return _widest_range(_ratio(given, actual.sum(axis=-1, keepdims=True)))


def _odds_gap(actual: np.ndarray, given: np.ndarray, right: np.ndarray) -> np.ndarray:
    others = actual.sum(axis=-1, keepdims=True) - actual
    return np.fmax(*map(_widest_range, (_ratio(right, actual), _ratio(given - right, others))))


class _Ranked(NamedTuple):
    """One class against the rest, in runs of the rows that share a cell and a probability."""

    k: int
    run: np.ndarray  # Each row's run, [N]. The others are [runs], from the most probable down.
    cell: np.ndarray
    positives: np.ndarray
    negatives: np.ndarray

    def total(self, values: np.ndarray) -> np.ndarray:
        """For each run, the sum over its cell."""
        return np.bincount(self.cell, values)[self.cell]

    def so_far(self, values: np.ndarray) -> np.ndarray:
        """For each run, the sum over its cell down to and including itself."""
        totals = np.bincount(self.cell, values)
        return np.cumsum(values) - (np.cumsum(totals) - totals)[self.cell]


def _ranked(p: Predictions, bins: _Bins) -> Iterator[_Ranked]:
    narrow = bins.cell.astype(np.min_scalar_type(bins.cells))  # NumPy sorts these in linear time.
    for k, (order, scores) in p.rankings.items():
        order = order[np.argsort(narrow[order], kind="stable")]
        cell, score = narrow[order], scores[order]
        is_first = np.ones(len(order), bool)
        is_first[1:] = (cell[1:] != cell[:-1]) | (score[1:] != score[:-1])
        run = np.empty(len(order), int)
        run[order] = np.cumsum(is_first) - 1
        positives = np.bincount(run, p.y == k)
        yield _Ranked(k, run, cell[is_first].astype(int), positives, np.bincount(run) - positives)


def _roc_terms(r: _Ranked) -> Sums:
    """The placements of DeLong, DeLong and Clarke-Pearson (1988). A tie counts as half."""
    positives, negatives = (np.maximum(r.total(a), 1) for a in (r.positives, r.negatives))
    beaten = 1 - (r.so_far(r.negatives) - r.negatives / 2) / negatives
    beating = (r.so_far(r.positives) - r.positives / 2) / positives
    area = r.total(r.positives * beaten) / positives
    return beaten, np.zeros_like(beaten), (beating - area) / np.maximum(negatives - 1, 1)


def _precision_terms(r: _Ranked) -> Sums:
    """A row moves the precision at each positive row that is no more probable than itself."""
    rows = r.so_far(r.positives + r.negatives)
    precision = r.so_far(r.positives) / rows
    weights = r.positives / np.maximum(rows - 1, 1) / np.maximum(r.total(r.positives), 1)
    gain, loss = (r.total(a) - r.so_far(a) + a for a in (weights, weights * precision))
    return precision, gain - loss, -loss


def _area_sums(terms: Callable[[_Ranked], Sums], p: Predictions, bins: _Bins) -> Sums:
    """An area is the mean of a term over the positive rows. Each sum is [size, classes].

    `terms` gives that term, and what a positive and a negative row add to it through the other
    rows' terms. Those effects cancel within a cell, so only a block of one needs them.
    """
    columns, rows = [], bins.sum()
    for ranked in _ranked(p, bins):
        own, *effects = terms(ranked)
        is_positive, effect = p.y == ranked.k, np.zeros(bins.size)
        if bins.size > bins.cells:
            effect = bins.sum(np.where(is_positive, *(a[ranked.run] for a in effects)))
        positives = bins.sum(is_positive)
        columns.append(
            (bins.sum(own[ranked.run] * is_positive), effect, positives, rows - positives)
        )
    return [np.stack(sums, axis=-1) for sums in zip(*columns, strict=True)]


def _area(
    total: np.ndarray, effect: np.ndarray, positives: np.ndarray, negatives: np.ndarray
) -> np.ndarray:
    return mean_of_defined(_ratio(total, positives * (negatives > 0)) + effect)


_of_classes = functools.partial(_Summed, task="classification", is_share=True)
_of_targets = functools.partial(_Summed, task="regression")
_gap = functools.partial(
    _of_classes, compares_groups=True, tally=functools.partial(_confusion, by_group=True)
)

METRICS: dict[str, Metric] = {
    metric.name: metric
    for metric in (
        _of_classes("accuracy", "accuracy", True, **_mean_of(lambda p: p.is_right)),
        _of_classes(
            "auroc", "AUROC", True, tally=functools.partial(_area_sums, _roc_terms), finish=_area
        ),
        _of_classes(
            "auprc",
            "AUPRC",
            True,
            tally=functools.partial(_area_sums, _precision_terms),
            finish=_area,
        ),
        _of_classes("f1", "macro F1", True, tally=_confusion, finish=_f1),
        _of_classes("log_loss", "log loss", False, is_share=False, **_mean_of(_log_loss)),
        _of_classes("brier", "Brier score", False, is_share=False, **_mean_of(_brier)),
        _of_classes(
            "ece", "calibration error", False, tally=_calibration_sums, finish=_calibration_error
        ),
        _gap("demographic_parity_gap", "demographic parity gap", False, finish=_parity_gap),
        _gap("equalised_odds_gap", "equalised odds gap", False, finish=_odds_gap),
        _of_targets(
            "mse", "mean squared error", False, **_mean_of(lambda p: (p.values - p.y) ** 2)
        ),
        _of_targets("mae", "mean absolute error", False, **_mean_of(lambda p: abs(p.values - p.y))),
        _of_targets("r2", "R2", True, tally=_r2_sums, finish=_r2),
    )
}
"""The built-in metrics by name. docs/metrics.md defines each.

>>> METRICS["auroc"]([0, 0, 1, 1], [[0.9, 0.1], [0.4, 0.6], [0.4, 0.6], [0.2, 0.8]])
0.875
"""
