"""What each selection rule chooses of a method's runs."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from ood_jax.analysis import Setting, select, settings_of
from ood_jax.studies.domains.config import LEAVE_ONE_OUT
from ood_jax.studies.domains.trials import About
from ood_jax.studies.domains.trials.held_out import HeldOut, Test, also_held_out, runs_needed
from ood_jax.studies.domains.trials.rules import left_out_score, rule_score, waits_until
from ood_jax.sweep import Record, Results
from ood_jax.sweep.observers import Lazy, Values


class Selected(NamedTuple):
    """What a rule chose of a method's runs for one test.

    Attributes:
        test: Its environments.
        setting: The runs that are reported. It has none if the method cannot run this test.
        diverged: By their held-out environments, how many of the runs that the rule read diverged.
    """

    test: Test
    setting: Setting
    diverged: dict[HeldOut, int]


def selected(results: Results, about: About) -> dict[tuple[str, str], list[Selected]]:
    """By algorithm and rule. A seed counts once all the runs that the rule reads are finished."""
    config, seeds = results.about["config"], len(results.seeds)
    # A sweep whose config lacks the field was planned for DomainBed's rule.
    allow_warm_up = config.get("allow_warm_up", True)
    every = settings_of(results, ("algorithm", "held_out"))
    found: dict[tuple[str, str], list[Selected]] = {}
    for algorithm in about.samplers:
        settings = {one.key[1]: one for one in every if one.key[0] == algorithm}
        metrics = {held_out: _stacked(setting) for held_out, setting in settings.items()}
        for rule, test in itertools.product(config["selection"], about.tests):
            setting, diverged = Setting((), [], [], [None] * seeds), {}
            if set(needed := runs_needed(rule, test)) <= set(settings):
                setting = settings[test.held_out]
                diverged = {held_out: settings[held_out].count("diverged") for held_out in needed}
                if all(settings[held_out].count("ok") for held_out in needed):
                    scores = _score(rule, test, metrics, about)
                    scores = np.where(_is_past(rule, setting, allow_warm_up), scores, np.nan)
                    setting = select(setting, scores, per_seed=True)
            found.setdefault((algorithm, rule), []).append(Selected(test, setting, diverged))
    return found


def chosen_runs(results: Results) -> list[tuple[Record, int]]:
    """The record and the step of every model that the report chooses."""
    tests = itertools.chain(*selected(results, About.of(results)).values())
    return [(one.record, one.step) for test in tests for one in test.setting.finished]


def _is_past(rule: str, setting: Setting, allow_warm_up: bool) -> np.ndarray:
    """Whether the rule considers each checkpoint, [draws, 1, checkpoints]."""
    steps = next(run.steps for runs in setting.runs for run in runs if run)
    waits = [waits_until(rule, labels, steps[-1], allow_warm_up) for labels in setting.draws]
    return np.array(steps) > np.array(waits)[:, None, None]


def _stacked(setting: Setting) -> Values:
    """Each metric [draws, seeds, checkpoints, ...], with NaN for runs that may not be chosen."""
    is_ready = (setting.status == "ok") & (setting.status != "missing").all(axis=0)
    examples = {k: v for runs in setting.runs for r in runs if r for k, v in r.metrics.items()}

    @functools.cache
    def stack(name: str) -> np.ndarray:
        values = np.full((*is_ready.shape, *np.shape(examples[name])), np.nan)
        for draw, seed in np.argwhere(is_ready):
            if (run := setting.runs[draw][seed]) and name in run.metrics:
                values[draw, seed] = np.array(run.metrics[name], float)
        return values

    return Lazy(examples, stack)


def _score(rule: str, test: Test, metrics: dict[HeldOut, Values], about: About) -> np.ndarray:
    """The rule's score [draws, seeds, checkpoints], from the runs that hold out each set."""
    if rule != LEAVE_ONE_OUT:
        return rule_score(rule, test, metrics[test.held_out], about)
    runs = {env: metrics[also_held_out(test.held_out, env)] for env in test.trained}
    return left_out_score(runs, about)
