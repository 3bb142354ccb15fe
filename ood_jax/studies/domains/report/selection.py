"""What each selection rule chooses of a method's runs."""

import itertools
from typing import NamedTuple

from ood_jax.analysis import Setting, select, settings_of
from ood_jax.studies.domains.trials import About
from ood_jax.studies.domains.trials.held_out import HeldOut, Test, runs_needed
from ood_jax.studies.domains.trials.scoring import Scorer
from ood_jax.sweep import Record, Results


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
    every = settings_of(results, ("algorithm", "held_out"))
    found: dict[tuple[str, str], list[Selected]] = {}
    for algorithm in about.samplers:
        settings = {one.key[1]: one for one in every if one.key[0] == algorithm}
        score = Scorer(settings, about, config)
        for rule, test in itertools.product(config["selection"], about.tests):
            setting, diverged = Setting((), [], [], [None] * seeds), {}
            if set(needed := runs_needed(rule, test)) <= set(settings):
                setting = settings[test.held_out]
                diverged = {held_out: settings[held_out].count("diverged") for held_out in needed}
                if (scores := score(rule, test)) is not None:
                    setting = select(setting, scores, per_seed=True)
            found.setdefault((algorithm, rule), []).append(Selected(test, setting, diverged))
    return found


def chosen_runs(results: Results) -> list[tuple[Record, int]]:
    """The record and the step of every model that the report chooses."""
    tests = itertools.chain(*selected(results, About.of(results)).values())
    return [(one.record, one.step) for test in tests for one in test.setting.finished]
