"""How each selection rule scores an evaluation, both during training and for the report."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ood_jax.analysis.groups import benchmark_accuracy, from_totals, measured
from ood_jax.data.splits import TEST, VALIDATION
from ood_jax.studies.domains.config import OFFICIAL
from ood_jax.studies.domains.trials.about import About
from ood_jax.studies.domains.trials.held_out import Test
from ood_jax.sweep.observers import Values


class Part(NamedTuple):
    """Some environments' rows of one part: scores summed by group, of which more is better."""

    totals: np.ndarray  # [..., environments, groups]
    rows: np.ndarray  # The same, or a shape that broadcasts to it.

    def mean(self) -> np.ndarray:
        """The mean of the environments' means, [...]."""
        return from_totals(self.totals.sum(axis=-1), self.rows.sum(axis=-1), 1).balanced

    def by_group(self, is_small: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The totals and rows of all groups in turn, with 0 for those too small to measure."""
        totals, rows = (measured(a, is_small).reshape(*a.shape[:-2], -1) for a in self)
        return totals, rows


def rule_score(rule: str, test: Test, metrics: Values, about: About) -> np.ndarray:
    """The score [...] of evaluations whose metrics have those leading axes. More is better.

    It is for every rule but leave_one_domain_out. Only the oracle reads any row of the test
    environments, or the test's own rows.
    """
    if rule == "oracle":
        # As in DomainBed, the test environments' validation rows choose, if each has some.
        part = _part(metrics, VALIDATION, test.held_out, about)
        can_validate = part.rows.any(axis=-1).all(axis=-1) & bool(test.held_out)
        return np.where(can_validate, part.mean(), _part(metrics, TEST, test.tested, about).mean())
    part = _part(metrics, VALIDATION, test.validated, about)
    if rule == "last_step":
        # Without validation rows there is one draw, and nothing to choose.
        return np.where(part.rows.any(axis=(-2, -1)), part.mean(), 0)
    if rule == OFFICIAL:
        totals, rows = (array.sum(axis=-2) for array in part)
        return benchmark_accuracy(totals, rows, test.official_groups)
    if rule == "worst_group":
        return from_totals(*part.by_group(about.is_small[list(test.validated)]), 1).worst
    return part.mean()


def left_out_score(env: int, metrics: Values, about: About) -> np.ndarray:
    """One term of leave_one_domain_out: the score on `env` of the runs that also hold it out."""
    return _part(metrics, TEST, [env], about).mean()


def waits_until(rule: str, labels: Mapping[str, Any], steps: int, allow_warm_up: bool) -> float:
    """The step after which the rule considers the checkpoints of a trial with these labels."""
    # Even DomainBed's rule passes over `warm_up`, whose checkpoints are of another model.
    wait = labels["warm_up" if allow_warm_up else "on_after"]
    return max(wait, steps - 1) if rule in ("oracle", "last_step") else wait


def _part(metrics: Values, part: int, envs: Sequence[int], about: About) -> Part:
    # `take` gives row order, so sums round alike whichever evaluations are scored together.
    indices = np.array(envs, int)
    totals, rows = (metrics[k][..., part, :, :].take(indices, axis=-2) for k in ("total", "rows"))
    return Part(-totals if about.is_regression else totals, rows)
