"""Part of stage 5: what the host does at each evaluation of a batch of runs."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ood_jax.errors import InputError
from ood_jax.sweep.checkpoints import Observed
from ood_jax.sweep.groups import Run
from ood_jax.sweep.observers import Contest, Evaluation, Lazy, Values

Callback = Callable[[Evaluation], object]


class _Entries:
    """The runs' entries in contests that share a score, and the best of each so far."""

    def __init__(self, entries: list[tuple[int, Contest]]) -> None:
        self.score = entries[0][1].score
        self.runs = np.array([run for run, _ in entries])
        self.after = np.array([contest.after for _, contest in entries])
        self.best = np.full(len(entries), -np.inf)
        self.steps = np.zeros(len(entries), int)


class Watch:
    """Measures each run, holds the values of its best evaluations, and calls back.

    Attributes:
        observed: What there is of each run so far.
    """

    def __init__(self, runs: list[Run], on_evaluation: Callback | None = None) -> None:
        self._runs, self._on_evaluation = runs, on_evaluation
        self._count = 0
        self.observed = [Observed({}, {}) for _ in runs]
        by_score: dict[int, list[tuple[int, Contest]]] = {}
        for number, run in enumerate(runs):
            for contest in run.trial.contests:
                by_score.setdefault(id(contest.score), []).append((number, contest))
        self._entries = [_Entries(entries) for entries in by_score.values()]

    def resume(self, steps: list[int], metrics: Values, observed: Sequence[Observed]) -> None:
        """Goes on from a checkpoint's metrics [runs, steps, ...], whatever its contests were."""
        self.observed = [*observed] or self.observed
        for self._count, step in enumerate(steps, 1):
            self._rank(step, {name: values[:, self._count - 1] for name, values in metrics.items()})

    def note(self, step: int, metrics: Values, values: Sequence[Values]) -> None:
        """Takes an evaluation: its metrics [runs, ...], and each run's unrecorded values."""
        self._count += 1
        for run, own, observed in zip(self._runs, values, self.observed, strict=True):
            if run.trial.observer:
                self._append(observed.measured, run.trial.observer.measure(own), metrics)
        for number in self._rank(step, metrics):
            held = self.observed[number].values
            best = {int(at) for one in self._entries for at in one.steps[one.runs == number]}
            for beaten in held.keys() - best:
                del held[beaten]
            # A copy, since a view would keep the whole chunk's arrays alive.
            held[step] = {name: np.array(array) for name, array in values[number].items()}
        if self._on_evaluation:
            for number, (run, observed) in enumerate(zip(self._runs, self.observed, strict=True)):
                own = {name: np.array(array[number]) for name, array in metrics.items()}
                own |= {name: rows[-1].copy() for name, rows in observed.measured.items()}
                self._on_evaluation(Evaluation(run.trial.labels, run.id, run.seed, step, own))

    def _append(self, measured: dict[str, list], new: Mapping[str, Any], metrics: Values) -> None:
        # A stale run's checkpoint may have metrics that are no longer measured, and lack others.
        for name in measured.keys() - new.keys():
            del measured[name]
        for name, value in new.items():
            if name in metrics:
                raise InputError(f"The experiment and its observer both give the metric {name!r}.")
            value = np.array(value, float)
            if name not in measured:
                measured[name] = [np.full_like(value, np.nan)] * (self._count - 1)
            measured[name].append(value)

    def _rank(self, step: int, metrics: Values) -> set[int]:
        """Scores the evaluation, and returns the runs for which it is the best in some contest."""
        improved: set[int] = set()
        for one in self._entries:
            if (competes := step > one.after).any():
                names = {*metrics, *self.observed[one.runs[0]].measured}
                scores = one.score(Lazy(names, functools.partial(self._stack, metrics, one.runs)))
                is_better = competes & np.isfinite(scores) & (scores > one.best)
                one.best = np.where(is_better, scores, one.best)
                one.steps[is_better] = step
                improved.update(one.runs[is_better].tolist())
        return improved

    def _stack(self, metrics: Values, runs: np.ndarray, name: str) -> np.ndarray:
        if name in metrics:
            return metrics[name][runs].astype(float)
        return np.array([self.observed[run].measured[name][self._count - 1] for run in runs])
