"""The selection rules: what each may read of a seed's runs, and how it scores their checkpoints."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ood_jax.analysis.groups import benchmark_accuracy, from_totals, measured
from ood_jax.data.splits import TEST, VALIDATION

HeldOut = tuple[int, ...]
LEAVE_ONE_OUT, OFFICIAL = "leave_one_domain_out", "official"

RULES = {
    "training_domain": "the draw and checkpoint with the best mean over the training environments' "
    "validation rows",
    LEAVE_ONE_OUT: "the draw and checkpoint that do best, on average, on each training environment "
    "when it is held out too",
    "worst_group": "the draw and checkpoint with the best worst group among the training "
    "environments' validation rows",
    OFFICIAL: "the draw and checkpoint with the best official metric on the validation rows",
    "last_step": "the last checkpoint, of the draw with the best mean over the training "
    "environments' validation rows",
    "oracle": "the last checkpoint, of the draw that does best on the test environments. It reads "
    "test-domain labels, so it is an upper reference and no fair result",
}


class Part(NamedTuple):
    """Some environments' rows of one part: scores summed by group, of which more is better."""

    totals: np.ndarray  # [draws, checkpoints, environments, groups]; NaN for a diverged run
    rows: np.ndarray  # [environments, groups]
    is_small: np.ndarray | None = None  # Too small to be the worst, [environments, groups]

    def mean(self) -> np.ndarray:
        """The mean of the environments' means, [draws, checkpoints]."""
        return from_totals(self.totals.sum(axis=-1), self.rows.sum(axis=-1), 1).balanced

    def worst(self) -> np.ndarray:
        """The mean in the worst group of any environment, [draws, checkpoints]."""
        totals, rows = self.totals, self.rows
        if self.is_small is not None:
            totals, rows = measured(totals, self.is_small), measured(rows, self.is_small)
        return from_totals(totals.reshape(*totals.shape[:2], -1), rows.ravel(), 1).worst


class Test(NamedTuple):
    """A reported run's environments: those held out, and those that train, test and validate."""

    held_out: HeldOut
    trained: Sequence[int]
    tested: Sequence[int]
    validated: Sequence[int]
    official_groups: Sequence[int] = ()  # Those of `data.Official`.


# From the held-out environments of a run, a part, and the environments wanted.
Reader = Callable[[HeldOut, int, Sequence[int]], Part]


def also_held_out(test: HeldOut, env: int) -> HeldOut:
    """The held-out environments of the run that validates on `env`."""
    return tuple(sorted({*test, env}))


def runs_needed(rule: str, test: Test) -> list[HeldOut]:
    """The held-out environments of each run that the rule reads."""
    others = [also_held_out(test.held_out, env) for env in test.trained]
    return [test.held_out, *others * (rule == LEAVE_ONE_OUT)]


def score(rule: str, test: Test, read: Reader) -> np.ndarray:
    """The rule's score of each draw and checkpoint, and NaN for those that it passes over.

    Only the oracle asks `read` for any row of the test environments, or for the test's own rows.
    """
    if rule == LEAVE_ONE_OUT:
        parts = [read(also_held_out(test.held_out, env), TEST, [env]) for env in test.trained]
        return np.mean([part.mean() for part in parts], axis=0)
    if rule == "oracle":
        part = read(test.held_out, VALIDATION, test.held_out)
        # As in DomainBed, the test environments' validation rows choose, if each has some.
        if not (test.held_out and part.rows.any(axis=1).all()):
            part = read(test.held_out, TEST, test.tested)
        return _last_only(part.mean())
    part = read(test.held_out, VALIDATION, test.validated)
    if rule == "last_step":
        # Without validation rows there is one draw, and nothing to choose.
        return _last_only(part.mean() if part.rows.any() else np.zeros(part.totals.shape[:2]))
    if rule == OFFICIAL:
        return benchmark_accuracy(
            part.totals.sum(axis=2), part.rows.sum(axis=0), test.official_groups
        )
    return part.worst() if rule == "worst_group" else part.mean()


def _last_only(scores: np.ndarray) -> np.ndarray:
    return np.where(np.arange(scores.shape[1]) == scores.shape[1] - 1, scores, np.nan)
