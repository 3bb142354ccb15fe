"""How each selection rule scores an evaluation, both during training and for the report."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ood_jax.analysis.groups import benchmark_accuracy, from_totals, measured
from ood_jax.analysis.statistics import mean_of_defined
from ood_jax.data.splits import TEST, VALIDATION
from ood_jax.studies.domains.config import BLIND_RULES, OFFICIAL
from ood_jax.studies.domains.experiment.measures import BY_ENV, BY_GROUP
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

    def mean(part: int, envs: Sequence[int]) -> np.ndarray:
        if about.select_by is None:
            return _part(metrics, part, envs, about).mean()
        return mean_of_defined(_selecting(metrics, BY_ENV, part, envs, about))

    if rule in BLIND_RULES:
        return metrics[rule]
    if rule == "oracle":
        # As in DomainBed, the test environments' validation rows choose, if each has some.
        part = _part(metrics, VALIDATION, test.held_out, about)
        can_validate = part.rows.any(axis=-1).all(axis=-1) & bool(test.held_out)
        return np.where(can_validate, mean(VALIDATION, test.held_out), mean(TEST, test.tested))
    part = _part(metrics, VALIDATION, test.validated, about)
    if rule == "last_step":
        # Without validation rows there is one draw, and nothing to choose.
        return np.where(part.rows.any(axis=(-2, -1)), mean(VALIDATION, test.validated), 0)
    if rule == OFFICIAL:
        totals, rows = (array.sum(axis=-2) for array in part)
        return benchmark_accuracy(totals, rows, test.official_groups)
    if rule == "worst_group" and about.select_by:
        return _worst_group(metrics, test.validated, about)
    if rule == "worst_group":
        return from_totals(*part.by_group(about.is_small[list(test.validated)]), 1).worst
    return mean(VALIDATION, test.validated)


def left_out_score(runs: Mapping[int, Values], about: About) -> np.ndarray:
    """That of leave_one_domain_out, from each environment's runs that also hold it out."""
    parts = {env: _part(metrics, TEST, [env], about) for env, metrics in runs.items()}
    main = np.mean([part.mean() for part in parts.values()], axis=0)
    if about.select_by is None:
        return main
    terms = [_selecting(metrics, BY_ENV, TEST, [env], about) for env, metrics in runs.items()]
    # An environment on which the metric is undefined is passed over, but a lost run is not.
    return np.where(np.isnan(main), np.nan, mean_of_defined(np.concatenate(terms, axis=-1)))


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


def _selecting(
    metrics: Values, key: str, part: int, envs: Sequence[int], about: About
) -> np.ndarray:
    """`select_by` [..., environments] or [..., environments, groups], signed so more is better."""
    name, axis = str(about.select_by), -2 if key == BY_GROUP else -1
    values = metrics[key.format(name)].take(part, axis - 1).take(np.array(envs, int), axis)
    return values if about.metrics[name].higher_is_better else -values


def _worst_group(metrics: Values, envs: Sequence[int], about: About) -> np.ndarray:
    """An environment in which `select_by` has a value for no group counts as one group."""
    worst = _selecting(metrics, BY_ENV, VALIDATION, envs, about)
    if not about.metrics[str(about.select_by)].compares_groups:
        groups = _selecting(metrics, BY_GROUP, VALIDATION, envs, about)
        least = np.fmin.reduce(np.where(about.is_small[list(envs)], np.nan, groups), axis=-1)
        worst = np.where(np.isnan(least), worst, least)
    return np.fmin.reduce(worst, axis=-1)
