"""The selection rules: what each may read of a method's runs, and how it scores checkpoints."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ood_jax.analysis import Setting, select, settings_of
from ood_jax.analysis.groups import benchmark_accuracy, from_totals, measured
from ood_jax.data.splits import TEST, VALIDATION
from ood_jax.studies.domains.config import LEAVE_ONE_OUT, OFFICIAL
from ood_jax.studies.domains.trials import About
from ood_jax.studies.domains.trials.held_out import HeldOut, Test, also_held_out, runs_needed
from ood_jax.sweep import Results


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


# From the held-out environments of a run, a part, and the environments wanted.
Reader = Callable[[HeldOut, int, Sequence[int]], Part]


def selected(results: Results, about: About) -> dict[tuple[str, str], list[Selected]]:
    """By algorithm and rule. A seed counts once all the runs that the rule reads are finished."""
    config, seeds = results.about["config"], len(results.seeds)
    # A sweep whose config lacks the field was planned for DomainBed's rule. Even that one passes
    # over `warm_up`, whose checkpoints are of another model.
    wait = "warm_up" if config.get("allow_warm_up", True) else "on_after"
    every = settings_of(results, ("algorithm", "held_out"))
    found: dict[tuple[str, str], list[Selected]] = {}
    for algorithm in about.samplers:
        settings = {one.key[1]: one for one in every if one.key[0] == algorithm}
        read = _reader(settings, about)
        for rule, test in itertools.product(config["selection"], about.tests):
            setting, diverged = Setting((), [], [], [None] * seeds), {}
            if set(needed := runs_needed(rule, test)) <= set(settings):
                setting = settings[test.held_out]
                diverged = {held_out: settings[held_out].count("diverged") for held_out in needed}
                if all(settings[held_out].count("ok") for held_out in needed):
                    scores = _score(rule, test, read, about.is_small)
                    scores = np.where(_is_past(setting, wait), scores, np.nan)
                    setting = select(setting, scores, per_seed=True)
            found.setdefault((algorithm, rule), []).append(Selected(test, setting, diverged))
    return found


def _is_past(setting: Setting, wait: str) -> np.ndarray:
    """Whether each checkpoint comes after the step in that label, [draws, 1, checkpoints]."""
    steps = next(run.steps for runs in setting.runs for run in runs if run)
    return np.array(steps) > np.array([labels[wait] for labels in setting.draws])[:, None, None]


def _reader(settings: dict[HeldOut, Setting], about: About) -> Reader:
    """Gives parts [draws, seeds, checkpoints, ...], with NaN for runs that may not be chosen."""

    @functools.cache
    def stacked(held_out: HeldOut) -> Part:
        setting = settings[held_out]
        is_ready = (setting.status == "ok") & (setting.status != "missing").all(axis=0)
        shape = np.shape(next(r.metrics["total"] for runs in setting.runs for r in runs if r))
        totals = np.full((*is_ready.shape, *shape), np.nan)
        rows = np.zeros((is_ready.shape[1], 1, *shape[1:]))
        for draw, seed in np.argwhere(is_ready):
            if run := setting.runs[draw][seed]:
                totals[draw, seed], rows[seed] = run.metrics["total"], run.metrics["rows"][0]
        return Part(-totals if about.is_regression else totals, rows)

    def read(held_out: HeldOut, part: int, envs: Sequence[int]) -> Part:
        return Part(*(array[..., part, list(envs), :] for array in stacked(held_out)))

    return read


def _score(rule: str, test: Test, read: Reader, is_small: np.ndarray) -> np.ndarray:
    """The rule's score [draws, seeds, checkpoints], and NaN for those that it passes over.

    Only the oracle asks `read` for any row of the test environments, or for the test's own rows.
    """
    if rule == LEAVE_ONE_OUT:
        parts = [read(also_held_out(test.held_out, env), TEST, [env]) for env in test.trained]
        return np.mean([part.mean() for part in parts], axis=0)
    if rule == "oracle":
        # As in DomainBed, the test environments' validation rows choose, if each has some.
        part = read(test.held_out, VALIDATION, test.held_out)
        can_validate = part.rows.any(axis=-1).all(axis=-1) & bool(test.held_out)
        on_test = read(test.held_out, TEST, test.tested).mean()
        return _last_only(np.where(can_validate, part.mean(), on_test))
    part = read(test.held_out, VALIDATION, test.validated)
    if rule == "last_step":
        # Without validation rows there is one draw, and nothing to choose.
        return _last_only(np.where(part.rows.any(axis=(-2, -1)), part.mean(), 0))
    if rule == OFFICIAL:
        totals, rows = (array.sum(axis=-2) for array in part)
        return benchmark_accuracy(totals, rows, test.official_groups)
    if rule == "worst_group":
        return from_totals(*part.by_group(is_small[list(test.validated)]), 1).worst
    return part.mean()


def _last_only(scores: np.ndarray) -> np.ndarray:
    return np.where(np.arange(scores.shape[-1]) == scores.shape[-1] - 1, scores, np.nan)
