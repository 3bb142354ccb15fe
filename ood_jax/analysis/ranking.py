"""Three rankings of A algorithms over T tasks, and how far the seeds pin them down.

They are those of Laleh, "Rethinking Continual Learning Approach and Study Out-Of-distribution
Generalization Algorithms", 2023, Table 3.9.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ood_jax.errors import InputError

# Values this close, relative to their size, differ by rounding alone.
_DIGITS = 11


class Ranking(NamedTuple):
    """Each algorithm's value and its rank from 1, both [..., A]. Ties share the better rank."""

    values: np.ndarray
    ranks: np.ndarray


def rank_algorithms(
    means: ArrayLike,
    *,
    baseline: int | None = None,
    errors: ArrayLike = 0.0,
    difficulty: ArrayLike | None = None,
    lower_is_better: bool = False,
) -> dict[str, Ranking]:
    """The rankings of means[..., A, T] that the arguments allow, by name.

    - `average`: mean_t m_at, as in DomainBed (Gulrajani and Lopez-Paz, 2021).
    - `score`: the tasks where m_at beats the baseline's by more than the baseline's error, less
      those where it loses by more, as in OoD-Bench (Ye et al., 2022). The average breaks ties.
    - `difficulty_weighted`: mean_t D_t m_at.

    Args:
        means: The results.
        baseline: The row of ERM.
        errors: The baseline's standard errors, [..., T].
        difficulty: D, [T].
        lower_is_better: For error rates and the like.

    >>> found = rank_algorithms([[70, 50], [60, 61]], baseline=0, difficulty=[1.0, 0.5])
    >>> [ranking.ranks.tolist() for ranking in found.values()]
    [[2, 1], [2, 1], [1, 2]]
    """
    values, sign = np.asarray(means, float), -1 if lower_is_better else 1
    if values.ndim < 2 or not values.size or not np.isfinite(values).all():
        raise InputError("Expected means[algorithms, tasks], with a number in every cell.")
    average = values.mean(axis=-1)
    rankings = {"average": Ranking(average, _ranks(sign * average))}
    if baseline is not None:
        base = values[..., baseline, None, :]
        bar = np.atleast_1d(errors)[..., None, :] + 10.0**-_DIGITS * abs(base)
        score = (
            (sign * np.sign(values - base) * (abs(values - base) > bar)).sum(axis=-1).astype(int)
        )
        ordered = score * (values.shape[-2] + 1) - rankings["average"].ranks
        rankings["score"] = Ranking(score, _ranks(ordered))
    if difficulty is not None:
        weights = np.asarray(difficulty, float)
        if weights.shape != values.shape[-1:] or not ((weights >= 0).all() and weights.any()):
            raise InputError(
                f"Expected {values.shape[-1]} difficulties of at least 0, and not all 0."
            )
        weighted = (values * weights).mean(axis=-1)
        rankings["difficulty_weighted"] = Ranking(weighted, _ranks(sign * weighted))
    return rankings


def standard_errors(values: np.ndarray) -> np.ndarray:
    """DomainBed's error bar of values[..., seeds]: the deviation (ddof 0) over sqrt(seeds)."""
    return np.nanstd(values, axis=-1) / np.sqrt((~np.isnan(values)).sum(axis=-1))


def resample_seeds(
    tasks: Sequence[np.ndarray], resamples: int, baseline: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Bootstrap means [resamples, A, T], and one row's `standard_errors` [resamples, T].

    Each task has values[A, seeds], with NaN for a missing seed, and is resampled apart, as in
    Agarwal et al., "Deep Reinforcement Learning at the Edge of the Statistical Precipice", 2021.
    Algorithms with the same seeds get the same draw, so they stay paired. The seed is fixed.
    """
    rng = np.random.default_rng(0)
    means = np.empty((resamples, len(tasks[0]), len(tasks)))
    errors = np.empty((resamples, len(tasks)))
    for task, values in enumerate(tasks):
        patterns, kinds = np.unique(~np.isnan(values), axis=0, return_inverse=True)
        for kind, present in enumerate(patterns):
            rows, count = np.flatnonzero(kinds == kind), present.sum()
            shares = rng.multinomial(count, np.full(count, 1 / count), resamples) / count
            means[:, rows, task] = shares @ values[rows][:, present].T
            if baseline in rows:
                deviations = values[baseline, present] - means[:, baseline, task, None]
                errors[:, task] = np.sqrt((shares * deviations**2).sum(axis=1) / count)
    return means, errors


def rank_agreement(ranks: ArrayLike, others: ArrayLike) -> float:
    """Kendall's tau-b of two rankings [A]: 1 if alike, -1 if reversed, NaN if one is all ties."""
    from scipy import stats  # It takes most of a second to load.

    return float(stats.kendalltau(ranks, others).statistic)


def _ranks(values: np.ndarray) -> np.ndarray:
    """1 + how many are greater."""
    from scipy import stats

    largest = abs(values).max(axis=-1, keepdims=True)
    rounded = np.round(values / np.where(largest > 0, largest, 1), _DIGITS)
    return stats.rankdata(-rounded, "min", axis=-1).astype(int)
