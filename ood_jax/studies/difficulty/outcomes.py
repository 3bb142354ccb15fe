"""From records to each task's accuracies, ratio and gap."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ood_jax.analysis import Summary, mean_gap, summarise
from ood_jax.analysis.difficulty import block_ratios, mean_ratio
from ood_jax.analysis.groups import benchmark_accuracy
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


def _by_seed(statistic: Callable[[np.ndarray], float], accuracies: np.ndarray) -> np.ndarray:
    return np.array([math.nan if np.isnan(seed).any() else statistic(seed) for seed in accuracies])
