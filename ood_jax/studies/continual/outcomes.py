"""From a sweep's records to each learner's metrics, by seed."""

import dataclasses
import functools
from typing import Any

import numpy as np

from ood_jax import analysis
from ood_jax.analysis.draws import best_draws
from ood_jax.studies.continual.config import SWEPT
from ood_jax.sweep import Record, Results

CHANGES = ("forgetting", "backward_transfer")
_BALANCED = ("final_balanced_accuracy", "average_balanced_accuracy")
_ORDER = ("final_accuracy", _BALANCED[0], "average_accuracy", _BALANCED[1], *CHANGES)


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A learner on one kind of stream. Its arrays have NaN for a seed without a run.

    Attributes:
        results: The whole sweep.
        labels: Those of the trial that validated best.
        runs: Its finished runs, by seed.
        diverged: How many others diverged.
    """

    results: Results
    labels: dict[str, Any]
    runs: dict[int, Record]
    diverged: int

    @property
    def keys(self) -> dict[str, Any]:
        """The columns that name it in a table."""
        return {n: self.labels[n] for n in ("learner", *self.results.about["data"]["swept"])}

    @property
    def stream(self) -> str:
        """Its swept fields, as text."""
        return ", ".join(f"{name}={value}" for name, value in [*self.keys.items()][1:])

    @property
    def recorded(self) -> set[str]:
        """The metrics that its runs have. Those of earlier releases have fewer."""
        return {name for run in self.runs.values() for name in run.metrics}

    def values(self, metric: str) -> np.ndarray:
        """A recorded metric, [seeds, steps, ...]; or [seeds, T, T] of NaN if no run has it."""
        found = {s: run.metrics[metric] for s, run in self.runs.items() if metric in run.metrics}
        shape = np.shape(next(iter(found.values()))) if found else (self.labels["tasks"],) * 2
        blank = np.full(shape, np.nan)
        return np.array([found.get(seed, blank) for seed in self.results.seeds], float)

    @functools.cached_property
    def matrices(self) -> np.ndarray:
        """R[seeds, T, T], with NaN for a task that poses no question."""
        return np.where(self._is_real, self.values("correct") / self.values("asked"), np.nan)

    @functools.cached_property
    def metrics(self) -> dict[str, np.ndarray]:
        """What summary.csv has, each [seeds]."""
        found = self._summary._asdict()
        # A workdir from before balanced accuracy has no `dealt`, nor the counts to work it out.
        if "dealt" in self.results.about["data"]:
            curve = self.values("balanced").diagonal(axis1=1, axis2=2)
            counted = ~np.isnan(self.curve)
            average = np.where(counted, curve, 0).sum(axis=1) / counted.sum(axis=1).clip(1)
            average = np.where(counted.any(axis=1), average, np.nan)
            found |= dict(zip(_BALANCED, (curve[:, -1], average), strict=True))
        return {name: found[name] for name in _ORDER if name in found}

    @functools.cached_property
    def curve(self) -> np.ndarray:
        """After each task, the accuracy on the tasks so far, [seeds, T]."""
        curve = np.full(self.matrices.shape[:2], np.nan)
        curve[:, self._stages] = self._summary.curve
        return curve

    @property
    def notes(self) -> list[str]:
        """What its figures leave out."""
        notes = []
        if not self._is_real.all():
            notes.append("A task of one class cannot be failed, so those are in no figure.")
        if self._start.any():
            notes.append(
                "A learner that has seen one class cannot be wrong about it, so the averages, "
                "forgetting and backward transfer start with the task that brings a second."
            )
        return notes

    @functools.cached_property
    def _summary(self) -> analysis.ContinualMetrics:
        kept, sizes = self._kept, self.values("asked")[:, 0]
        matrices = self.matrices[:, self._stages][:, :, kept]
        return analysis.continual_metrics(matrices, sizes[:, kept], self._start)

    @property
    def _kept(self) -> np.ndarray:
        return np.flatnonzero(self._is_real) if self._is_real.any() else np.zeros(1, int)

    @property
    def _stages(self) -> list[int]:
        """Those of the tasks that are kept, but the last is always the stream's end."""
        return [*self._kept[:-1], self.labels["tasks"] - 1]

    @property
    def _classes(self) -> np.ndarray:
        """How many each task brings, where classes are dealt, [T]."""
        classes, tasks = self.results.about["data"]["classes"], self.labels["tasks"]
        return np.bincount(np.arange(classes) * tasks // classes, minlength=tasks)

    @property
    def _is_real(self) -> np.ndarray:
        """`Streamer` refuses a known task of one class, but an earlier release's runs have them."""
        return (self._classes > 1) | (self.results.about["config"]["scenario"] != "task")

    @functools.cached_property
    def _start(self) -> np.ndarray:
        """How many tasks came before a second label did, [seeds]."""
        config = self.results.about["config"]
        if "labels_seen" in self.recorded and config["scenario"] != "task":
            return (self.values("labels_seen")[:, -1] < 2).sum(axis=1)
        is_alone = config["scenario"] == "class" and self._classes[0] == 1
        return np.full(len(self.results.seeds), int(is_alone and config["order"] == "ordered"))


def outcomes(results: Results) -> list[Outcome]:
    """One for each learner and value of the swept fields."""
    names = ("learner", *SWEPT)
    draws = best_draws(results, lambda labels: tuple(map(labels.get, names)), "validation_accuracy")
    return [
        Outcome(results, labels, {run.seed: run for run in runs if run}, diverged)
        for labels, runs, diverged in draws.values()
    ]
