"""The selection rules: what each may read of a seed's runs, and how it scores their checkpoints."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ood_jax.analysis.groups import benchmark_accuracy, from_totals, measured
from ood_jax.data.splits import TEST, VALIDATION
from ood_jax.studies.domains.config import LEAVE_ONE_OUT, OFFICIAL
from ood_jax.studies.domains.trials.held_out import HeldOut, Test, also_held_out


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


# From the held-out environments of a run, a part, and the environments wanted.
Reader = Callable[[HeldOut, int, Sequence[int]], Part]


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
