"""Spread and uncertainty over seeds. A NaN stands for a seed without a result.

It does without `scipy.stats`, whose import would add up to two seconds to a command.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_VALUES_PER_BATCH = 2**22


class Summary(NamedTuple):
    """The mean and standard deviation (ddof 0) of n seeds. One seed has no deviation: NaN."""

    mean: float
    std: float
    n: int


class Interval(NamedTuple):
    """A mean difference over n paired seeds, and its interval. One seed has no interval: NaN."""

    difference: float
    low: float
    high: float
    n: int


def summarise(values: ArrayLike) -> Summary:
    """Summarises values[seeds].

    >>> summarise([1.0, 3.0, np.nan])
    Summary(mean=2.0, std=1.0, n=2)
    """
    values = np.asarray(values, float)
    values = values[~np.isnan(values)]
    n = len(values)
    return Summary(
        float(values.mean()) if n else math.nan, float(values.std()) if n > 1 else math.nan, n
    )


def paired_bootstrap(
    values: ArrayLike, baseline: ArrayLike, *, confidence: float = 0.95, resamples: int = 9999
) -> Interval:
    """The percentile bootstrap interval of mean_s (values[s] - baseline[s]), resampling seeds.

    Efron and Tibshirani, "An Introduction to the Bootstrap", 1993. The resampling has a fixed seed.
    With fewer than about 20 seeds the interval is narrower than its confidence says.

    >>> paired_bootstrap([1.0, 5.0, 9.0], [2.0, 6.0, 10.0])
    Interval(difference=-1.0, low=-1.0, high=-1.0, n=3)
    """
    if np.shape(values) != np.shape(baseline) or np.ndim(values) != 1:
        raise ValueError(f"Expected two [seeds], not {np.shape(values)} and {np.shape(baseline)}.")
    differences = np.asarray(values, float) - np.asarray(baseline, float)
    mean, _, n = summarise(differences)
    if n < 2:
        return Interval(mean, math.nan, math.nan, n)
    rng, batch = np.random.default_rng(0), max(_VALUES_PER_BATCH // n, 1)
    present = differences[~np.isnan(differences)]
    sizes = (min(batch, resamples - done) for done in range(0, resamples, batch))
    means = np.concatenate([rng.choice(present, (size, n)).mean(axis=1) for size in sizes])
    low, high = np.quantile(means, [(1 - confidence) / 2, (1 + confidence) / 2])
    return Interval(mean, float(low), float(high), n)


def t_interval(values: ArrayLike, *, confidence: float = 0.95) -> Interval:
    """Student's interval of the mean of values[seeds], which suits few seeds.

    >>> [round(end, 3) for end in t_interval([1.0, 2.0, 3.0])]
    [2.0, -0.484, 4.484, 3]
    """
    mean, deviation, n = summarise(values)
    if n < 2:
        return Interval(mean, math.nan, math.nan, n)
    from scipy import special

    half = float(special.stdtrit(n - 1, (1 + confidence) / 2)) * deviation / math.sqrt(n - 1)
    return Interval(mean, mean - half, mean + half, n)
