"""The difficulty study's tables, plots and notes."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ood_jax.analysis import Plot, Report, Summary, Table, summarise
from ood_jax.analysis.plots import line_panels, paired_bars
from ood_jax.analysis.text import format_interval, format_summary
from ood_jax.errors import some
from ood_jax.studies.difficulty.outcomes import Outcome
from ood_jax.studies.shared.inspection import overview_tables
from ood_jax.sweep import Results

_FIXED_RATIOS = {2: "1", 3: "2/3"}
_CAPTION = (
    "The ratio is Equation 3.2.1 of Laleh (2023), on accuracies averaged over seeds. The gap is "
    "the mean difference in accuracy between two environments' probes. Random environments have "
    "the same rows and sizes, and excess is the gap less theirs. The 95% intervals cover the seeds "
    "and the luck of which training rows each environment has. The random ratio is by seed, so "
    "compare it with the task's own by seed."
)


def report(results: Results) -> Report:
    """The report of a difficulty sweep, finished or not."""
    about, config, seeds = results.about["data"], results.about["config"], len(results.seeds)
    tasks, official = about["tasks"], about["official"]
    # By the suffix of their metrics: what the config asks for, then the average if that differs.
    measures: dict[str, tuple[str, list[int]]] = {"": ("accuracy", [])}
    if config["metric"] == "official" and official["groups"]:
        measures = {"": (official["metric"], official["groups"]), "_by_accuracy": measures[""]}
    found = {
        suffix: {task: Outcome(results, task, groups) for task in tasks}
        for suffix, (_, groups) in measures.items()
    }
    tables, plots, probes = [], [], []
    notes: list[str] = []
    for suffix, (name, _) in measures.items():
        tables.append(
            Table(f"Task difficulty, by {name}", _CAPTION, _headline(found[suffix], seeds))
        )
        probes.append(_probes(found[suffix], tasks, name))
        plots += _plots(found[suffix], probes[-1], name, suffix)
        notes += _equal_accuracies(found[suffix], name)
    tables += [_accuracies(frame, tasks, seeds) for frame in probes if len(frame)]
    if small := about.get("small_environments"):
        cells = pd.DataFrame({"environment": [*small], "rows": [f"{n:,}" for n in small.values()]})
        caption = "These environments have fewer rows than min_rows, and so no probe and no task."
        tables.append(Table("Too small to measure", caption, cells))
    features = f"Linear probes on {about['backbone']}, at {config['image_size']} pixels."
    return Report(
        title="Task difficulty",
        results=results,
        data={**_tidy(found), "probes": pd.concat(probes)},
        tables=[*tables, *overview_tables(about.get("overview"))],
        plots=plots,
        notes=[*_limits(tasks), *notes, features, *about["notes"]],
        headlines=len(measures),
    )


def _headline(outcomes: dict[str, Outcome], seeds: int) -> pd.DataFrame:
    def ratio(summary: Summary, is_finished: bool) -> str:
        is_undefined = is_finished and math.isnan(summary.mean)
        return "undefined" if is_undefined else format_summary(summary, seeds)

    rows = []
    for task, outcome in outcomes.items():
        summaries = outcome.summaries()
        own, random = (bool(summaries[name].n) for name in ("mean_gap", "random_mean_gap"))
        rows.append(
            [
                task,
                ratio(summaries["difficulty_ratio"], own),
                *(format_interval(i, seeds, "no interval") for i in outcome.intervals().values()),
                ratio(summaries["seed_difficulty_ratio"], own),
                ratio(summaries["random_difficulty_ratio"], random),
            ]
        )
    columns = ["task", "ratio", "mean gap", "random gap", "excess", "ratio by seed", "random ratio"]
    return pd.DataFrame(rows, columns=columns)


def _tidy(found: dict[str, dict[str, Outcome]]) -> dict[str, pd.DataFrame]:
    summary, intervals = [], []
    for suffix, outcomes in found.items():
        for task, outcome in outcomes.items():
            summary += [(task, name + suffix, *s) for name, s in outcome.summaries().items()]
            intervals += [(task, n + suffix, *i) for n, i in outcome.intervals().items()]
    return {
        "summary": pd.DataFrame(summary, columns=["task", "metric", *Summary._fields]),
        "intervals": pd.DataFrame(
            intervals, columns=["task", "metric", "mean", "low", "high", "n"]
        ),
    }


def _probes(outcomes: dict[str, Outcome], tasks: dict[str, Any], metric: str) -> pd.DataFrame:
    rows = [
        (task, env, stage + 1, metric, *summarise(outcome.own[:, place, stage]))
        for task, outcome in outcomes.items()
        if len(outcome.stage_ratios)
        for place, env in enumerate(tasks[task]["environments"])
        for stage in range(outcome.own.shape[-1])
    ]
    return pd.DataFrame(rows, columns=["task", "environment", "stage", "metric", *Summary._fields])


def _accuracies(probes: pd.DataFrame, tasks: dict[str, Any], seeds: int) -> Table:
    rows = []
    for (task, env), stages in probes.groupby(["task", "environment"], sort=False):
        size = tasks[task]["rows"][tasks[task]["environments"].index(env)]
        summaries = stages[[*Summary._fields]].itertuples(index=False)
        rows.append([task, env, f"{size:,}", *(format_summary(s, seeds) for s in summaries)])
    stage_names = [f"stage {stage}" for stage in probes["stage"].unique()]
    return Table(
        f"Each probe's {probes['metric'].iloc[0]}",
        "On the task's held-out rows. Mean ± standard deviation over seeds.",
        pd.DataFrame(rows, columns=["task", "trained on", "rows", *stage_names]),
    )


def _plots(
    outcomes: dict[str, Outcome], probes: pd.DataFrame, metric: str, suffix: str
) -> list[Plot]:
    if not len(probes):
        return []
    lines = probes.rename(columns={"task": "panel", "environment": "series", "stage": "x"})
    bars = [
        (f"mean gap in {metric}", series, task, *summarise(outcome.gaps()[name]))
        for task, outcome in outcomes.items()
        for series, name in (("own environments", "mean_gap"), ("random ones", "random_mean_gap"))
    ]
    spread = "Mean and standard deviation over seeds."
    return [
        Plot(
            f"probes{suffix}",
            f"The probes of each training environment, by task, as in Figure 3.4. {spread}",
            line_panels(lines, "ResNet stage", f"held-out {metric}"),
        ),
        Plot(
            f"gaps{suffix}",
            f"How far apart the probes score, by task. {spread}",
            paired_bars(pd.DataFrame(bars, columns=["panel", "series", "x", *Summary._fields])),
        ),
    ]


def _limits(tasks: dict[str, Any]) -> Iterator[str]:
    """Where the ratio cannot mean what it seems to."""
    for count, ratio in _FIXED_RATIOS.items():
        if fixed := [name for name, task in tasks.items() if len(task["environments"]) == count]:
            yield (
                f"With {count} training environments the ratio is always {ratio}, whatever the "
                f"accuracies ({some(fixed)}). Read the mean gap instead."
            )
    lonely = {
        env: None
        for task in tasks.values()
        for env, classes in zip(task["environments"], task["classes"], strict=True)
        if classes == 1
    }
    if lonely:
        yield (
            f"These environments have one class: {some(lonely)}. Their probes learn to give one "
            "answer, so the ratio and the gap reflect the held-out rows' classes, and not "
            "difficulty."
        )
    yield "The ratio ignores the size of the spread: gaps a hundredth the size give the same."


def _equal_accuracies(outcomes: dict[str, Outcome], metric: str) -> Iterator[str]:
    for task, outcome in outcomes.items():
        if (equal := np.isnan(outcome.stage_ratios)).all() and len(equal):
            yield f"All of {task}'s probes have equal {metric} at each stage, so its ratio is 0/0."
        elif equal.any():
            stages = ", ".join(str(stage + 1) for stage in np.flatnonzero(equal))
            yield (
                f"{task}'s probes have equal {metric} at stage {stages}, which gives 0/0 and is "
                "left out of its ratio."
            )
