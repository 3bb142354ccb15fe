"""A selection rule's score of each checkpoint, from the records of a method's runs."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ood_jax.analysis import Setting
from ood_jax.studies.domains.config import LEAVE_ONE_OUT, OFFICIAL
from ood_jax.studies.domains.trials.about import About
from ood_jax.studies.domains.trials.held_out import HeldOut, Test, also_held_out, runs_needed
from ood_jax.studies.domains.trials.rules import left_out_score, rule_score, waits_until
from ood_jax.sweep.observers import Lazy, Values


class Scorer:
    """Scores one method's runs, which `settings` has by their held-out environments."""

    def __init__(
        self, settings: Mapping[HeldOut, Setting], about: About, config: Mapping[str, Any]
    ) -> None:
        self._settings, self._about = settings, about
        self._metrics = {held_out: _stacked(setting) for held_out, setting in settings.items()}
        # A sweep whose config lacks the field was planned for DomainBed's rule.
        self._allow_warm_up = config.get("allow_warm_up", True)

    def __call__(self, rule: str, test: Test) -> np.ndarray | None:
        """[draws, seeds, checkpoints], with NaN for what may not be chosen; None without runs."""
        read = [self._settings.get(held_out) for held_out in runs_needed(rule, test)]
        if not all(setting and setting.count("ok") for setting in read):
            return None
        setting = self._settings[test.held_out]
        may_win = _is_past(rule, setting, self._allow_warm_up) & (setting.status == "ok")[..., None]
        return np.where(may_win, _score(rule, test, self._metrics, self._about), np.nan)


def read_by(rule: str, metrics: Values, about: About) -> Values:
    """For a rule that reads groups, `total` and `rows` are those of any that overlap."""
    if not (names := about.overlap) or rule not in ("worst_group", OFFICIAL):
        return metrics

    def read(name: str) -> np.ndarray:
        # Small ones are emptied, as a sum of them would count some rows twice.
        return np.where(about.is_small, 0, metrics[names[name]]) if name in names else metrics[name]

    return Lazy(metrics, read)


def _is_past(rule: str, setting: Setting, allow_warm_up: bool) -> np.ndarray:
    """Whether the rule considers each checkpoint, [draws, 1, checkpoints]."""
    steps = next(run.steps for runs in setting.runs for run in runs if run and run.status == "ok")
    waits = [waits_until(rule, labels, steps[-1], allow_warm_up) for labels in setting.draws]
    return np.array(steps) > np.array(waits)[:, None, None]


def _stacked(setting: Setting) -> Values:
    """Each metric [draws, seeds, checkpoints, ...], with NaN for runs that may not be chosen."""
    is_ready = (setting.status == "ok") & (setting.status != "missing").all(axis=0)
    # The longest last, since a run that lost a race has fewer checkpoints.
    records = sorted(filter(None, itertools.chain(*setting.runs)), key=lambda run: len(run.steps))
    examples = {name: rows for run in records for name, rows in run.metrics.items()}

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
        return rule_score(rule, test, read_by(rule, metrics[test.held_out], about), about)
    runs = {env: metrics[also_held_out(test.held_out, env)] for env in test.trained}
    return left_out_score(runs, about)
