"""Each method's results under each selection rule, and the tidy tables of them."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ood_jax.analysis import Summary, select_checkpoint, summarise
from ood_jax.analysis.groups import GroupMetrics, benchmark_accuracy, from_totals, measured
from ood_jax.data.splits import TEST, TRAIN, VALIDATION
from ood_jax.studies.domains.config.schedules import labelled_on_after
from ood_jax.studies.domains.selection import Part, score
from ood_jax.studies.domains.trials import About
from ood_jax.studies.domains.trials.held_out import HeldOut, Test, runs_needed
from ood_jax.studies.shared.common import seed_table
from ood_jax.sweep import Record, Results
from ood_jax.sweep.identity import run_id
from ood_jax.sweep.records import PlannedTrial

OFFICIAL = "test_official_accuracy"
MARK = "in_warm_up"


class Choice(NamedTuple):
    """The run and checkpoint that a rule chose on one seed."""

    test: Test
    trial: PlannedTrial
    record: Record
    checkpoint: int

    @property
    def in_warm_up(self) -> bool:
        """Whether the checkpoint is from before the method came fully on."""
        return self.record.steps[self.checkpoint] <= labelled_on_after(self.trial.labels)

    def curve(self, part: int, envs: Sequence[int]) -> np.ndarray:
        """The run's mean over those environments, at each checkpoint."""
        totals = np.array(self.record.metrics["total"], float)[None, :, part, envs]
        return Part(totals, self.at("rows")[part, envs]).mean()[0]

    def at(self, metric: str) -> np.ndarray:
        return np.array(self.record.metrics[metric][self.checkpoint], float)


class Outcome:
    """One method under one rule. Arrays are by seed, and NaN where the rule chose nothing.

    Attributes:
        choices: What was chosen, for each test and seed that has a choice.
        applies: The environments whose test the method can run under this rule.
        diverged: How many of the runs that the rule reads diverged, by environment.
    """

    def __init__(self, setting: About, n_seeds: int) -> None:
        self._setting = setting
        self.choices: list[Choice] = []
        self.applies: set[int] = set()
        self.diverged: dict[int, set[str]] = {}
        shape = n_seeds, len(setting.environments), len(setting.groups)
        self._totals, self._rows, self._weights = np.zeros((3, *shape))
        self._others = np.full((2, *shape[:2]), np.nan)
        self._is_chosen, self._in_warm_up = np.zeros((2, *shape[:2]), bool)

    def add(self, column: int, choice: Choice) -> None:
        """Notes the choice on the seed at this position."""
        self.choices.append(choice)
        envs, totals, rows = choice.test.tested, choice.at("total"), choice.at("rows")
        self._is_chosen[column, envs], self._in_warm_up[column, envs] = True, choice.in_warm_up
        self._totals[column, envs], self._rows[column, envs] = totals[TEST, envs], rows[TEST, envs]
        shares = choice.at("training_rows") / choice.at("training_rows").sum()
        # The groups of an environment that training lacks weigh what they do in all of training.
        shares = np.where(shares.any(axis=1, keepdims=True), shares, shares.sum(axis=0))
        self._weights[column, envs] = shares[envs]
        for part, rest in ((TRAIN, choice.test.trained), (VALIDATION, choice.test.validated)):
            mean = Part(totals[None, None, part, rest], rows[part, rest]).mean()
            self._others[part, column, envs] = mean.item()

    def by_group(self, envs: list[int], with_small: bool = True) -> GroupMetrics:
        """Test metrics over these environments' groups. A seed counts if it has them all."""
        is_left_out = self._setting.is_small[envs] & (not with_small)
        totals, rows, weights = (
            measured(array[:, envs], is_left_out).reshape(len(array), -1)
            for array in (self._totals, self._rows, self._weights)
        )
        rows = rows * self._is_chosen[:, envs].all(axis=1, keepdims=True)
        return from_totals(totals, rows, weights, not self._setting.is_regression)

    def metrics(self, envs: list[int]) -> dict[str, np.ndarray]:
        """Each metric of summary.csv over these environments, [seeds]."""
        unit, groups = self._setting.unit, self.by_group(envs, with_small=False)
        train, validation = self._others[:, :, envs].mean(axis=-1)
        return {
            **self._official(envs),
            f"test_{unit}": np.mean([self.by_group([env]).pooled for env in envs], axis=0),
            f"test_pooled_{unit}": self.by_group(envs).pooled,
            f"test_worst_group_{unit}": groups.worst,
            f"test_balanced_{unit}": groups.balanced,
            f"test_train_weighted_{unit}": groups.train_weighted,
            f"validation_{unit}": validation,
            f"train_{unit}": train,
        }

    def _official(self, envs: list[int]) -> dict[str, np.ndarray]:
        if not self._setting.official or envs != self._setting.tested["all"]:
            return {}
        totals, rows = self._totals.sum(axis=1), self._rows.sum(axis=1)
        return {OFFICIAL: benchmark_accuracy(totals, rows, self._setting.tests[0].official_groups)}

    def in_warm_up(self, envs: list[int]) -> np.ndarray:
        """Whether a seed's result over these environments has a checkpoint of the warm-up."""
        has_all = self._is_chosen[:, envs].all(axis=1)
        return np.logical_and(self._in_warm_up[:, envs].any(axis=1), has_all)

    def count_diverged(self, envs: list[int]) -> int:
        return len(set().union(*(self.diverged.get(env, ()) for env in envs)))


class _SeedsRuns:
    """One method's runs on one seed."""

    def __init__(
        self,
        results: Results,
        setting: About,
        seed: int,
        draws: dict[HeldOut, list[PlannedTrial]],
    ) -> None:
        self._sign, self._is_small = -1 if setting.is_regression else 1, setting.is_small
        self.records = {
            held_out: [results.records.get(run_id(trial.id, seed)) for trial in trials]
            for held_out, trials in draws.items()
        }
        self._arrays = functools.cache(self._stack)

    def _stack(self, held_out: HeldOut) -> tuple[np.ndarray, np.ndarray]:
        records = [record for record in self.records[held_out] if record]
        totals = self._sign * np.array([record.metrics["total"] for record in records], float)
        totals[[record.status != "ok" for record in records]] = np.nan
        return totals, np.array(records[0].metrics["rows"][0])

    def read(self, held_out: HeldOut, part: int, envs: Sequence[int]) -> Part:
        totals, rows = self._arrays(held_out)
        envs = list(envs)
        return Part(totals[:, :, part, envs], rows[part, envs], self._is_small[envs])


def select(results: Results, setting: About) -> dict[tuple[str, str], Outcome]:
    """By algorithm and rule. A seed counts once all the runs that the rule reads are finished."""
    rules = results.about["config"]["selection"]
    # A sweep whose config lacks the field was planned for DomainBed's rule. Even that one passes
    # over `warm_up`, whose checkpoints are of another model.
    wait = "warm_up" if results.about["config"].get("allow_warm_up", True) else "on_after"
    planned: dict[str, dict[HeldOut, list[PlannedTrial]]] = {name: {} for name in setting.samplers}
    for trial in results.trials:
        draws = planned[trial.labels["algorithm"]]
        draws.setdefault(tuple(trial.labels["held_out"]), []).append(trial)
    outcomes = {(a, r): Outcome(setting, len(results.seeds)) for a in planned for r in rules}
    for algorithm, draws in planned.items():
        tests = [(r, t) for r in rules for t in setting.tests if {*runs_needed(r, t)} <= {*draws}]
        for column, seed in enumerate(results.seeds):
            runs = _SeedsRuns(results, setting, seed, draws)
            for rule, test in tests:
                outcome = outcomes[algorithm, rule]
                outcome.applies.update(test.tested)
                read = [r for held_out in runs_needed(rule, test) for r in runs.records[held_out]]
                for env in test.tested:
                    lost = (r.run_id for r in read if r and r.status != "ok")
                    outcome.diverged.setdefault(env, set()).update(lost)
                if None in read:
                    continue
                trials, records = (
                    draws[test.held_out],
                    [r for r in runs.records[test.held_out] if r],
                )
                is_candidate = [
                    [record.status == "ok" and step > trial.labels[wait] for step in record.steps]
                    for trial, record in zip(trials, records, strict=True)
                ]
                scores = np.where(is_candidate, score(rule, test, runs.read), np.nan)
                if best := select_checkpoint(scores):
                    outcome.add(column, Choice(test, trials[best[0]], records[best[0]], best[1]))
    return outcomes


def tidy_tables(
    outcomes: dict[tuple[str, str], Outcome], setting: About, seeds: list[int], marks: bool
) -> dict[str, pd.DataFrame]:
    """summary.csv, groups.csv, selection.csv and seeds.csv. `marks` adds a column `in_warm_up`."""
    summary, groups, selection, cells = [], [], [], []
    for key, outcome in outcomes.items():
        early = {name: outcome.in_warm_up(envs) for name, envs in setting.tested.items()}
        for name, envs in setting.tested.items():
            for metric, values in outcome.metrics(envs).items():
                if (statistics := summarise(values)).n:
                    summary.append((*key, name, early[name].sum(), metric, *statistics))
                if metric.startswith("test_") and (metric != OFFICIAL or name == "all"):
                    cells.append(((setting.name, name, *key, metric, values), early[name]))
        for name, group, rows, statistics in group_summaries(outcome, setting):
            unit = f"test_{setting.unit}"
            groups.append((*key, name, group, rows, early[name].sum(), unit, *statistics))
        selection += [(*key, *describe_choice(choice, setting)) for choice in outcome.choices]
    cells.sort(key=lambda pair: pair[0][4] != OFFICIAL)
    by_seed = seed_table(seeds, [cell for cell, _ in cells])
    by_seed[MARK] = [int(is_early) for _, flags in cells for is_early in flags]
    keys, ending = ["algorithm", "selection"], [MARK, "metric", *Summary._fields]
    frames = {
        "summary": pd.DataFrame(summary, columns=[*keys, "test_env", *ending]),
        "groups": pd.DataFrame(groups, columns=[*keys, "test_env", "group", "rows", *ending]),
        "selection": pd.DataFrame(selection, columns=[*keys, *CHOICE_COLUMNS]),
        "seeds": by_seed,
    }
    if small := setting.small_names:
        pairs = zip(frames["groups"]["test_env"], frames["groups"]["group"], strict=True)
        frames["groups"]["too_small"] = [int(pair in small) for pair in pairs]
    return frames if marks else {name: frame.drop(columns=MARK) for name, frame in frames.items()}


def group_summaries(outcome: Outcome, setting: About) -> Iterator[tuple[str, str, float, Summary]]:
    """Each test group's environment, name, mean number of rows, and metric over the seeds."""
    for env in setting.tested["all"]:
        metrics = outcome.by_group([env])
        if len(counts := metrics.counts[metrics.counts.any(axis=1)]):
            columns = zip(setting.groups, counts.mean(axis=0), metrics.per_group.T, strict=True)
            for group, rows, values in columns:
                yield setting.environments[env], group, float(rows), summarise(values)


CHOICE_COLUMNS = ("held_out", "seed", "draw", "step", "sampler", "hyperparameters", MARK)


def describe_choice(choice: Choice, setting: About) -> tuple[Any, ...]:
    """The choice's values of `CHOICE_COLUMNS`."""
    labels, record = choice.trial.labels, choice.record
    held_out = ", ".join(setting.environments[env] for env in choice.test.held_out)
    values = ",".join(f"{name}={value}" for name, value in labels["hyperparameters"].items())
    step = record.steps[choice.checkpoint]
    mark = int(choice.in_warm_up)
    return held_out, record.seed, labels["draw"], step, labels["sampler"], values, mark
