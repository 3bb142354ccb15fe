"""What the host measures of each run, the contests by which its model is kept, and its race."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ood_jax.digests import source_digest
from ood_jax.studies.domains.config import (
    BLIND_RULES,
    HALVING,
    INFERRED_GROUPS,
    LEAVE_ONE_OUT,
    Config,
)
from ood_jax.studies.domains.experiment import blind, scored
from ood_jax.studies.domains.experiment.measures import BY_ENV
from ood_jax.studies.domains.trials import rules
from ood_jax.studies.domains.trials.about import About
from ood_jax.studies.domains.trials.held_out import Test, runs_needed
from ood_jax.studies.domains.trials.metrics import Measuring
from ood_jax.studies.domains.trials.rules import left_out_score, rule_score, waits_until
from ood_jax.studies.domains.trials.scoring import read_by
from ood_jax.sweep import Contest, HostExperiment, Observer, Race, Trial
from ood_jax.sweep.observers import Lazy, Values


def observed(
    trials: list[Trial], config: Config, about: About, measuring: Measuring
) -> list[Trial]:
    """The trials with their observer, and with a contest for each rule that may report them."""
    usual = _observer(measuring)
    observers = {
        test.held_out: _with_blind_rules(usual, config, about, test) for test in about.tests
    }
    scores = {
        (rule, test.held_out): functools.partial(_score, rule, test, about)
        for rule in config.selection
        for test in about.tests
    }
    judging = {test.held_out: runs_needed(LEAVE_ONE_OUT, test)[1:] for test in about.tests}
    by_name = {(t.labels["algorithm"], t.labels["draw"], t.labels["held_out"]): t for t in trials}

    def judges(labels: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        """Those of leave_one_domain_out, or none if the method cannot use that rule."""
        names = [(labels["algorithm"], labels["draw"], one) for one in judging[labels["held_out"]]]
        return [by_name[name].labels for name in names] if by_name.keys() >= {*names} else []

    def contests(trial: Trial) -> list[Contest]:
        labels, steps = trial.labels, trial.experiment.steps
        return [
            Contest(
                repr((labels["algorithm"], labels["held_out"], rule)),
                scores[rule, labels["held_out"]],
                waits_until(rule, labels, steps, config.allow_warm_up),
                judges(labels) if rule == LEAVE_ONE_OUT else (),
            )
            for rule in config.selection
            if (rule, labels["held_out"]) in scores and (rule != LEAVE_ONE_OUT or judges(labels))
        ]

    def race(trial: Trial) -> Race | None:
        if config.search != HALVING or isinstance(trial.experiment, HostExperiment):
            return None
        labels, (rule,) = trial.labels, config.selection
        version = rule, about.select_by, about.is_small.tolist(), source_digest(rules.__name__)
        name = repr((labels["algorithm"], labels["held_out"]))
        return Race(name, scores[rule, labels["held_out"]], version, labels["on_after"])

    return [
        dataclasses.replace(
            one,
            observer=observers.get(one.labels["held_out"], usual),
            contests=contests(one),
            race=race(one),
        )
        for one in trials
    ]


def _score(rule: str, test: Test, about: About, metrics: Values) -> np.ndarray:
    if rule != LEAVE_ONE_OUT:
        return rule_score(rule, test, read_by(rule, metrics, about), about)

    def of_judge(place: int) -> Values:
        return Lazy(metrics, lambda name: metrics[name][place])

    return left_out_score({env: of_judge(at) for at, env in enumerate(test.trained)}, about)


def _observer(measuring: Measuring) -> Observer:
    measures, select_by, version, _, overlap = measuring

    def measure(values: Values) -> dict[str, Any]:
        return scored.training_metrics(values) | (overlap or measures).recorded(values)

    def keep(values: Values) -> Values:
        return scored.to_keep(values) | measures.shifts(values)

    required: tuple[str, ...] = (BY_ENV.format(select_by),) if select_by else ()
    required += overlap.names if overlap else ()
    return Observer({"code": source_digest(scored.__name__), **version}, measure, keep, required)


def _with_blind_rules(observer: Observer, config: Config, about: About, test: Test) -> Observer:
    """The observer that also records the score of each rule that reads no group label."""
    if not (names := sorted(set(BLIND_RULES) & set(config.selection))):
        return observer
    # So many validation rows has a class of min_rows.
    floor = about.min_rows * config.validation_fraction

    def measure(values: Values) -> dict[str, Any]:
        return dict(observer.measure(values)) | {
            rule: blind.worst_accuracy(values, test.validated, floor, rule == INFERRED_GROUPS)
            for rule in names
        }

    version = {**observer.version, "blind": [names, floor, source_digest(blind.__name__)]}
    return Observer(version, measure, observer.keep, (*observer.required, *names))
