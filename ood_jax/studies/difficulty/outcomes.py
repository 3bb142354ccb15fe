"""From records to each task's accuracies, ratio and gap."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ood_jax.analysis import Interval, Summary, mean_gap, paired_bootstrap, summarise
from ood_jax.analysis.difficulty import block_ratios, mean_ratio
from ood_jax.analysis.groups import benchmark_accuracy
from ood_jax.analysis.statistics import is_rounding, student_quantile
from ood_jax.sweep import Results


class Outcome:
    """One task under one metric: the worst of `groups`, or without any, the mean over rows.

    Attributes:
        own: The probes' accuracies, [seeds, E, stages]; NaN on a seed without a result.
        random: The same for random environments.
    """

    def __init__(self, results: Results, task: str, groups: Sequence[int]) -> None:
        def accuracies(kind: str) -> np.ndarray:
            labels = {"task": task, "environments": kind}
            runs = results.subset([trial for trial in results.trials if trial.labels == labels])
            if "ok" not in runs.status:
                return np.full((len(results.seeds), 1, 1), np.nan)
            correct, rows = runs.final("correct")[0], runs.final("rows")[0]
            counts = np.broadcast_to(np.nan_to_num(rows)[:, None, None], correct.shape)
            return benchmark_accuracy(correct, counts, groups)

        self.own, self.random = accuracies("own"), accuracies("random")
        self._finished = self.own[~np.isnan(self.own).any(axis=(1, 2))]

    @property
    def stage_ratios(self) -> np.ndarray:
        """Each stage's ratio of the mean accuracies over seeds, as the thesis computes it."""
        return block_ratios(self._finished.mean(axis=0)) if len(self._finished) else np.empty(0)

    def gaps(self) -> dict[str, np.ndarray]:
        """By seed: the gap, that of random environments, and their difference."""
        own, random = _by_seed(mean_gap, self.own), _by_seed(mean_gap, self.random)
        return {"mean_gap": own, "random_mean_gap": random, "excess_gap": own - random}

    def intervals(self) -> dict[str, Interval]:
        """The 95% interval of each of the `gaps`."""
        return gap_intervals(self.own, self.random)

    def summaries(self) -> dict[str, Summary]:
        """Each metric of summary.csv."""

        def ratio(accuracies: np.ndarray) -> float:
            return mean_ratio(block_ratios(accuracies))

        return {
            "difficulty_ratio": Summary(
                mean_ratio(self.stage_ratios), math.nan, len(self._finished)
            ),
            **{name: summarise(values) for name, values in self.gaps().items()},
            "seed_difficulty_ratio": summarise(_by_seed(ratio, self.own)),
            "random_difficulty_ratio": summarise(_by_seed(ratio, self.random)),
        }


def gap_intervals(own: np.ndarray, random: np.ndarray) -> dict[str, Interval]:
    """95% intervals of the gaps, from accuracies [seeds, E, stages] that are NaN on a lost seed.

    Every seed trains on the one real partition of the rows, so the luck of that partition does not
    show in the spread of its gap, and more seeds do not average it out. The random environments
    are dealt anew on each seed, and their spread measures it.
    """
    gaps, chance = _by_seed(mean_gap, own), _by_seed(mean_gap, random)
    luck, has_both = math.nan, ~np.isnan(gaps + chance)
    if has_both.sum() > 1:
        # An absolute difference varies less around zero than around a real gap, so the random
        # probes' deviations are also laid on the real accuracies.
        deviations = random[has_both] - random[has_both].mean(axis=0)
        shaken = _by_seed(mean_gap, own[has_both].mean(axis=0) + deviations)
        luck = max(chance[has_both].std(ddof=1), shaken.std(ddof=1))

    def around(values: np.ndarray, is_excess: bool) -> Interval:
        (mean, _, count), n = summarise(values), has_both.sum()
        if math.isnan(luck) or is_rounding(luck, 1):
            return Interval(mean, math.nan, math.nan, count)
        # The real partition, the batches, and for the excess the mean of the random partitions.
        variance = luck**2 + (gaps[has_both].var(ddof=1) + is_excess * luck**2) / n
        half = float(student_quantile(n, 0.95)) * math.sqrt(variance)
        return Interval(mean, mean - half, mean + half, count)

    return {
        "mean_gap": _not_negative(around(gaps, is_excess=False)),
        "random_mean_gap": _not_negative(paired_bootstrap(chance, np.zeros_like(chance))),
        "excess_gap": around(gaps - chance, is_excess=True),
    }


def _not_negative(interval: Interval) -> Interval:
    return interval._replace(low=0.0) if interval.low < 0 else interval


def _by_seed(statistic: Callable[[np.ndarray], float], accuracies: np.ndarray) -> np.ndarray:
    return np.array([math.nan if np.isnan(seed).any() else statistic(seed) for seed in accuracies])
