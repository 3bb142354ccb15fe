"""What the host measures of each run, and the contests by which its model is kept."""

import dataclasses
import functools
from typing import Any

from ood_jax.digests import source_digest
from ood_jax.studies.domains.config import LEAVE_ONE_OUT, Config
from ood_jax.studies.domains.experiment import scored
from ood_jax.studies.domains.experiment.measures import BY_ENV
from ood_jax.studies.domains.trials.about import About
from ood_jax.studies.domains.trials.metrics import Measuring
from ood_jax.studies.domains.trials.rules import rule_score, waits_until
from ood_jax.sweep import Contest, Observer, Trial
from ood_jax.sweep.observers import Values


def observed(
    trials: list[Trial], config: Config, about: About, measuring: Measuring
) -> list[Trial]:
    """The trials with their observer, and with a contest for each rule that may report them.

    leave_one_domain_out has none, since other runs make its choice.
    """
    observer = _observer(measuring)
    scores = {
        (rule, test.held_out): functools.partial(rule_score, rule, test, about=about)
        for rule in config.selection
        for test in about.tests
        if rule != LEAVE_ONE_OUT
    }

    def contests(trial: Trial) -> list[Contest]:
        labels, steps = trial.labels, trial.experiment.steps
        return [
            Contest(
                repr((labels["algorithm"], labels["held_out"], rule)),
                scores[rule, labels["held_out"]],
                waits_until(rule, labels, steps, config.allow_warm_up),
            )
            for rule in config.selection
            if (rule, labels["held_out"]) in scores
        ]

    return [dataclasses.replace(one, observer=observer, contests=contests(one)) for one in trials]


def _observer(measuring: Measuring) -> Observer:
    measures, select_by, version, _ = measuring

    def measure(values: Values) -> dict[str, Any]:
        return scored.training_metrics(values) | measures.recorded(values)

    def keep(values: Values) -> Values:
        return scored.to_keep(values) | measures.shifts(values)

    required = (BY_ENV.format(select_by),) if select_by else ()
    return Observer({"code": source_digest(scored.__name__), **version}, measure, keep, required)
