"""How far two sets of runs are apart, and how far they may be.

Rounding alone moves the state by about 1e-6 in a few steps. Now and then it also tips a ReLU or an
argmax in one run, which moves that run as far as TF32 would. A wrong precision or kernel moves
every run. So the median run is held tightly, and the worst run loosely.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ood_jax.check.values import Values


class Distances(NamedTuple):
    """Relative differences, or the most that they may be.

    Attributes:
        median: Over the runs, of the difference in each run's most different array.
        worst: The largest of those.
        scores: That of the most different score, such as a count of correct rows, over all runs.
    """

    median: float
    worst: float
    scores: float


class Comparison(NamedTuple):
    """What was found and what was allowed, and the name of the array that differs most."""

    found: Distances
    allowed: Distances
    array: str

    @property
    def agrees(self) -> bool:
        return all(found <= most for found, most in zip(self.found, self.allowed, strict=True))


def compare(
    tested: Sequence[Values],
    reference: Sequence[Values],
    arrays: tuple[str, ...],
    scores: Iterable[str],
    allowed: Distances,
) -> Comparison:
    """Compares the same runs in the values whose names start with `arrays`, and in `scores`."""
    names = [name for name in reference[0] if name.startswith(arrays)]
    if absent := [start for start in arrays if not any(n.startswith(start) for n in names)]:
        raise KeyError(f"The runs have no {absent[0]} to compare.")
    pairs = list(zip(tested, reference, strict=True))
    table = np.array([[difference(a[name], b[name]) for name in names] for a, b in pairs])
    by_run = np.sort(table.max(axis=1))
    pooled = (difference(_joined(tested, name), _joined(reference, name)) for name in scores)
    found = Distances(by_run[len(by_run) // 2], by_run[-1], max(pooled, default=0.0))
    return Comparison(found, allowed, names[table.max(axis=0).argmax()])


def difference(tested: np.ndarray, reference: np.ndarray) -> float:
    """sum |a - b| / sum max(|a|, |b|). It is infinite if a value is not finite or a shape differs.

    >>> difference(np.array([3.0, -1.0]), np.array([2.0, -1.0]))
    0.25
    """
    if tested.shape != reference.shape or not np.isfinite([tested, reference]).all():
        return math.inf
    size = np.maximum(abs(tested), abs(reference)).sum()
    return float(abs(tested - reference).sum() / size) if size else 0.0


def _joined(runs: Sequence[Values], name: str) -> np.ndarray:
    return np.concatenate([values[name].ravel() for values in runs])
