"""The domains study's tables, plots and notes."""

import collections
from typing import Any

import numpy as np
import pandas as pd

from ood_jax.analysis import Plot, Report, Table, summarise
from ood_jax.analysis.plots import bar_panels, line_panels
from ood_jax.analysis.text import format_summary
from ood_jax.data.splits import TEST
from ood_jax.studies.domains.config import RULES
from ood_jax.studies.domains.config.methods import ALGORITHMS
from ood_jax.studies.domains.experiment import OVERFLOW
from ood_jax.studies.domains.outcomes import (
    OFFICIAL,
    Outcome,
    group_summaries,
    select,
    tidy_tables,
)
from ood_jax.studies.domains.small import small_notes, small_tables
from ood_jax.studies.domains.trials import About
from ood_jax.studies.shared.inspection import overview_tables
from ood_jax.sweep import Results

_MAX_GROUP_COLUMNS = 40


def report(results: Results) -> Report:
    """The report of a domains sweep, finished or not."""
    setting, config = About.of(results), results.about["config"]
    outcomes = select(results, setting)
    pages = [
        _Page(rule, {name: outcomes[name, rule] for name in setting.samplers}, setting, config)
        for rule in config["selection"]
    ]
    headlines = [table for page in pages for table in (*page.official(), page.headline())]
    is_early = any(choice.in_warm_up for outcome in outcomes.values() for choice in outcome.choices)
    marks = is_early or config.get("allow_warm_up", False)
    return Report(
        title="Domain generalisation",
        results=results,
        data=tidy_tables(outcomes, setting, results.seeds, marks),
        tables=[
            *headlines,
            *(table for page in pages for table in page.details()),
            *small_tables(setting),
            *_schedules(setting),
            *overview_tables(setting.overview),
        ],
        plots=[plot for page in pages for plot in page.plots()],
        notes=[
            _samplers(setting),
            *setting.notes,
            *small_notes(setting),
            *_warm_ups(setting, marks),
            *_overflows(outcomes),
        ],
        headlines=len(headlines),
    )


def _schedules(setting: About) -> list[Table]:
    rows = [
        (algorithm, field, ", ".join(map(str, steps)))
        for algorithm, fields in (setting.schedules or {}).items()
        for field, steps in fields.items()
    ]
    caption = "The updates that pass before each part of a method comes on, in each draw from 0."
    cells = pd.DataFrame(rows, columns=["algorithm", "field", "steps, by draw"])
    return [Table("Schedules", caption, cells)] if rows else []


def _warm_ups(setting: About, marks: bool) -> list[str]:
    notes = []
    if marks:
        notes.append(
            "As in DomainBed, a checkpoint from before a method is fully on may be chosen. A cell "
            "says how many of its seeds have one that is in warm-up."
        )
    if setting.schedules is None and (own := [a for a in setting.samplers if a not in ALGORITHMS]):
        notes.append(
            f"The workdir does not hold the schedule of {', '.join(own)}, so a checkpoint from "
            "before it is fully on may be chosen and not marked. Launch the study again."
        )
    return notes


def _marked(text: str, outcome: Outcome, envs: list[int]) -> str:
    count = outcome.in_warm_up(envs).sum()
    return f"{text} [{count} in warm-up]" if count else text


def _overflows(outcomes: dict[tuple[str, str], Outcome]) -> list[str]:
    names = dict.fromkeys(
        algorithm
        for (algorithm, _), outcome in outcomes.items()
        if any((choice.at("total")[TEST] == OVERFLOW).any() for choice in outcome.choices)
    )
    text = (
        f"The test error of {', '.join(names)} overflows float32, so its figure is a lower bound."
    )
    return [text] if names else []


def _samplers(setting: About) -> str:
    users = collections.defaultdict(list)
    for algorithm, sampler in setting.samplers.items():
        users[sampler].append(algorithm)
    usual, *others = sorted(users, key=lambda sampler: -len(users[sampler]))
    exceptions = "".join(f"; {sampler} for {', '.join(users[sampler])}" for sampler in others)
    return f"Sampler: {usual}{exceptions}."


class _Page:
    """What there is to show of one rule."""

    def __init__(
        self, rule: str, outcomes: dict[str, Outcome], setting: About, config: dict[str, Any]
    ) -> None:
        self._rule, self._outcomes, self._setting, self._config = rule, outcomes, setting, config
        self._unit = "mean squared error" if setting.is_regression else "accuracy"
        self._spec = ".4g" if setting.is_regression else ".3f"
        self._main = f"test_{setting.unit}"
        tested = setting.tested
        self._columns = tested if len(tested) > 2 else dict([next(iter(tested.items()))])

    def official(self) -> list[Table]:
        """A WILDS set's own metric, and the averages that are given beside it."""
        if not (metric := self._setting.official):
            return []
        metrics = {metric: OFFICIAL, "average accuracy": "test_pooled_accuracy"}
        if self._setting.name == "waterbirds":
            metrics["average, weighted as in training"] = "test_train_weighted_accuracy"
        columns = [(title, self._setting.tested["all"], name) for title, name in metrics.items()]
        caption = f"On the test split. Selected: {RULES[self._rule]}."
        return [self._table(f"WILDS {self._setting.name}", caption, self._by_algorithm(columns))]

    def headline(self) -> Table:
        config, setting = self._config, self._setting
        held = "the data's own test rows"
        if setting.tests[0].held_out:
            held = "held-out environments"
            if len(self._columns) > 1:
                held += ", held out in turn" if len(setting.tests) > 1 else ", held out together"
        seeds = "One seed"
        if config["seeds"] > 1:
            seeds = f"Mean ± standard deviation over {config['seeds']:,} seeds"
        caption = (
            f"On {held}{'; all is their mean' * ('all' in self._columns)}. {seeds}; "
            f"{setting.rows:,} rows, {config['steps']:,} steps, {config['draws']:,} "
            f"draw{'s' * (config['draws'] > 1)}. Selected: {RULES[self._rule]}."
        )
        columns = [(name, envs, self._main) for name, envs in self._columns.items()]
        return self._table(f"Test {self._unit}", caption, self._by_algorithm(columns))

    def details(self) -> list[Table]:
        envs, unit = self._setting.tested["all"], self._setting.unit
        kinds = ["test_worst_group", "test_balanced", "test_train_weighted", "test_pooled"]
        columns = [
            (kind.removeprefix("test_").replace("_", " "), envs, f"{kind}_{unit}")
            for kind in (*kinds, "validation", "train")
        ]
        caption = (
            "Over the groups of all test environments: the worst, their mean, their mean weighted "
            "by training size, and the mean over rows. Then the training environments' validation "
            "rows, and up to 1,000 training rows of each."
        )
        summaries = self._table(f"Summaries of {self._unit}", caption, self._by_algorithm(columns))
        return [summaries, *self._groups()]

    def _table(self, title: str, caption: str, cells: pd.DataFrame) -> Table:
        return Table(f"{title}, by {self._rule} selection", caption, cells)

    def _by_algorithm(self, columns: list[tuple[str, list[int], str]]) -> pd.DataFrame:
        def text(outcome: Outcome, envs: list[int], metric: str) -> str:
            if not outcome.applies.issuperset(envs):
                return "n/a"
            metrics = outcome.metrics(envs)
            summary = summarise(metrics[metric])
            if not summary.n and summarise(metrics[self._main]).n:
                return "no rows"
            seeds, diverged = self._config["seeds"], outcome.count_diverged(envs)
            return _marked(format_summary(summary, seeds, diverged, self._spec), outcome, envs)

        rows = [
            [algorithm, *(text(outcome, envs, metric) for _, envs, metric in columns)]
            for algorithm, outcome in self._outcomes.items()
        ]
        return pd.DataFrame(rows, columns=["algorithm", *(name for name, _, _ in columns)])

    def _groups(self) -> list[Table]:
        counts: dict[tuple[str, str], float] = {}
        texts = {}
        for algorithm, outcome in self._outcomes.items():
            for env, group, rows, summary in group_summaries(outcome, self._setting):
                if rows:
                    counts[env, group] = rows
                    text = format_summary(summary, self._config["seeds"], spec=self._spec)
                    texts[algorithm, env, group] = _marked(text, outcome, self._setting.tested[env])
        if len(self._setting.groups) < 2 or not counts:
            return []
        shown = list(counts)[:_MAX_GROUP_COLUMNS]
        cells = [
            [
                "(test rows)",
                *(
                    f"{counts[key]:,.4g}" if counts[key] < 1000 else f"{counts[key]:,.0f}"
                    for key in shown
                ),
            ]
        ]
        cells += [[a, *(texts.get((a, *key), "n/a") for key in shown)] for a in self._outcomes]
        caption = "By environment and group. A group without test rows is left out."
        if len(shown) < len(counts):
            caption += f" The first {len(shown)} of {len(counts):,}; groups.csv has all."
        names = [
            f"{e}: {g}" + " (too small)" * ((e, g) in self._setting.small_names) for e, g in shown
        ]
        frame = pd.DataFrame(cells, columns=["algorithm", *names])
        return [self._table(f"Test {self._unit} of each group", caption, frame)]

    def plots(self) -> list[Plot]:
        bars = [
            (name, algorithm, 0, *summarise(outcome.metrics(envs)[self._main]))
            for name, envs in self._columns.items()
            for algorithm, outcome in self._outcomes.items()
            if outcome.applies.issuperset(envs)
        ]
        if not any(outcome.choices for outcome in self._outcomes.values()):
            return []
        label = f"test {self._unit}\n({self._rule} selection)"
        spread = "Mean and standard deviation over seeds."
        caption = f"By test environment, with {self._rule} selection. {spread}"
        figure = bar_panels(self._frame(bars), label)
        for axes in figure.axes if not self._setting.is_regression else []:
            axes.set_xlim(0, 1)
        plots = [Plot(f"test-{self._rule}", caption, figure)]
        if 0 < self._config["eval_every"] < self._config["steps"]:
            caption = f"The draws that {self._rule} selection chose, during training. {spread}"
            figure = line_panels(self._frame(self._curves()), "step", label)
            plots.append(Plot(f"curves-{self._rule}", caption, figure))
        return plots

    def _curves(self) -> list[tuple[Any, ...]]:
        curves: dict[tuple[Any, ...], list[np.ndarray]] = collections.defaultdict(list)
        for algorithm, outcome in self._outcomes.items():
            for choice in outcome.choices:
                for env in choice.test.tested:
                    curves[env, algorithm, *choice.record.steps].append(choice.curve(TEST, [env]))
        return [
            (self._setting.environments[env], algorithm, step, *summarise(values))
            for (env, algorithm, *steps), seeds in sorted(curves.items())
            for step, values in zip(steps, np.transpose(seeds), strict=True)
        ]

    def _frame(self, rows: list[tuple[Any, ...]]) -> pd.DataFrame:
        frame = pd.DataFrame(rows, columns=["panel", "series", "x", "mean", "std", "n"])
        names = {
            name: name + " [some in warm-up]" * any(choice.in_warm_up for choice in outcome.choices)
            for name, outcome in self._outcomes.items()
        }
        series = pd.Categorical(frame["series"], list(names)).rename_categories(names)
        return frame.assign(series=series)
