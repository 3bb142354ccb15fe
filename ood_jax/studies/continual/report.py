"""The continual study's tables, figures and notes."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ood_jax import analysis
from ood_jax.analysis import Plot, Report, Table, summarise
from ood_jax.analysis.draws import Draw, best_draws
from ood_jax.analysis.plots import MAX_PANELS, line_panels, panel_grid, shaded_table
from ood_jax.analysis.text import format_interval, format_summary
from ood_jax.studies.common import seed_table
from ood_jax.studies.continual.config import SWEPT
from ood_jax.sweep import Results

_METRICS = ("final_accuracy", "average_accuracy", "forgetting", "backward_transfer")
_NEURON = ("q", "b", "epsilon")
_DEFINITIONS = (
    "Percent: mean ± standard deviation over seeds. Final accuracy is over all test rows after the "
    "last task. Average accuracy is the mean, over tasks, of that on the tasks so far. Forgetting "
    "is an earlier task's best accuracy since it came, less its last, as in Mammoth, and "
    "backward transfer its last less that just after it was learnt."
)


class _Outcome(NamedTuple):
    """A learner on one kind of stream. `matrices[seeds, T, T]` is NaN for a seed without a run."""

    labels: dict[str, Any]
    keys: dict[str, Any]
    stream: str
    matrices: np.ndarray
    metrics: analysis.ContinualMetrics
    diverged: int
    samples: list[int]


def report(results: Results) -> Report:
    """Each learner's accuracy and forgetting, and what the chaotic features add."""
    names = ("learner", *SWEPT)
    draws = best_draws(results, lambda labels: tuple(map(labels.get, names)), "validation_accuracy")
    found = [_outcome(results, draw) for draw in draws.values()]
    seeds, config = len(results.seeds), results.about["config"]

    def cell(outcome: _Outcome, metric: str) -> str:
        if metric in _METRICS[2:] and outcome.labels["tasks"] == 1:
            return "n/a"
        values = 100 * getattr(outcome.metrics, metric)
        return format_summary(summarise(values), seeds, outcome.diverged, ".1f")

    cells = [o.keys | {name.replace("_", " "): cell(o, name) for name in _METRICS} for o in found]
    tables = [Table("Accuracy and forgetting", _DEFINITIONS, pd.DataFrame(cells))]
    tables += _against_pixels(found, seeds)
    if results.about["data"]["rows"][1]:
        chosen = [o.keys | {k: o.labels[k] for k in _NEURON} for o in found if "q" in o.labels]
        caption = "The settings with the best final validation accuracy, as a mean over seeds."
        tables.append(Table("Selected neurons", caption, pd.DataFrame(chosen)))
    title = f"{config['scenario'].capitalize()}-incremental learning"
    data, figures = _frames(results, found), _plots(config, found)
    return Report(title, results, data, tables, figures, _notes(results, found), len(tables))


def _outcome(results: Results, draw: Draw) -> _Outcome:
    labels, own = draw.labels, [run.metrics if run else None for run in draw.runs]
    blank = np.full((labels["tasks"],) * 2, np.nan)
    correct, asked = (np.array([r[k] if r else blank for r in own]) for k in ("correct", "asked"))
    swept = {name: labels[name] for name in results.about["data"]["swept"]}
    return _Outcome(
        labels,
        {"learner": labels["learner"]} | swept,
        ", ".join(f"{name}={value}" for name, value in swept.items()),
        correct / asked,
        analysis.continual_metrics(correct / asked, asked[:, 0]),
        draw.diverged,
        [count for run in own if run for count in run["samples"][-1]],
    )


def _against_pixels(found: list[_Outcome], seeds: int) -> list[Table]:
    raw = {o.stream: o.metrics for o in found if o.labels["learner"] == "nearest_mean"}
    rows = [
        o.keys | {"difference": _with_interval(difference, seeds)}
        for o in found
        if "q" in o.labels and o.stream in raw
        for difference in [100 * (o.metrics.final_accuracy - raw[o.stream].final_accuracy)]
    ]
    caption = (
        "Final accuracy less that of nearest_mean on the same samples, in points, with a 95% "
        "interval over seeds. It leaves out the chance in the test rows."
    )
    return [Table("What the chaotic features add", caption, pd.DataFrame(rows))] * bool(rows)


def _with_interval(differences: np.ndarray, seeds: int) -> str:
    """Seeds that had the same samples say nothing of the uncertainty."""
    interval = analysis.t_interval(differences)
    if interval.high - interval.low < 1e-9:
        return f"{interval.difference:z.3f} (the same for every seed)"
    return format_interval(interval, seeds)


def _frames(results: Results, found: list[_Outcome]) -> dict[str, pd.DataFrame]:
    summary = [
        o.keys | {"metric": name} | summarise(getattr(o.metrics, name))._asdict()
        for o in found
        for name in _METRICS
    ]
    matrix = [
        o.keys | {"after_task": i + 1, "task": j + 1} | summarise(o.matrices[:, i, j])._asdict()
        for o in found
        for i, j in np.ndindex(o.matrices.shape[1:])
    ]
    by_seed = [
        ("continual", o.stream or "stream", o.labels["learner"], "", name, getattr(o.metrics, name))
        for name in _METRICS[:2]
        for o in found
    ]
    frames = {"summary": pd.DataFrame(summary), "matrix": pd.DataFrame(matrix)}
    return frames | {"seeds": seed_table(results.seeds, by_seed)}


def _plots(config: dict[str, Any], found: list[_Outcome]) -> list[Plot]:
    figures = []
    if finished := [o for o in found if o.samples]:
        points = [
            (o.stream, o.labels["learner"], task, *summarise(values)[:2])
            for o in finished
            for task, values in enumerate(o.metrics.curve.T, start=1)
        ]
        frame = pd.DataFrame(points, columns=["panel", "series", "x", "mean", "std"])
        caption = "Accuracy on the tasks so far, with the deviation over seeds."
        figures.append(Plot("curves", caption, line_panels(frame, "tasks learnt", "accuracy")))
        caption = "Each task's accuracy in percent after each task, as a mean over seeds."
        figures.append(Plot("matrices", caption, _matrices(finished[:MAX_PANELS])))
    if neuron := next((o.labels for o in found if "q" in o.labels), None):
        caption = "The maps and their orbits, as in Figure 2.1. Red is firing."
        figures.append(Plot("maps", caption, analysis.plot_maps(neuron["q"], neuron["b"])))
    return figures


def _matrices(found: list[_Outcome]) -> Figure:
    figure, grid = panel_grid(len(found), columns=4, size=(3, 2.9))
    for axes, outcome in zip(grid, found, strict=True):
        percent = 100 * np.nanmean(outcome.matrices, axis=0)
        tasks = range(1, len(percent) + 1)
        shaded_table(axes, percent, tasks, tasks, full=100, spec=".0f", room=10)
        axes.set(xlabel="tested on task", ylabel="after task")
        axes.set_title(f"{outcome.labels['learner']}\n{outcome.stream}".strip(), fontsize="medium")
    return figure


def _notes(results: Results, found: list[_Outcome]) -> list[str]:
    config, data = results.about["config"], results.about["data"]
    train, _, test = data["rows"]
    notes = [f"{data['classes']:,} classes, with {train:,} training and {test:,} test rows."]
    if config["scenario"] != "task":
        notes[0] += f" The commonest class has {data['commonest']:.1%} of those."
    if samples := [count for outcome in found for count in outcome.samples]:
        span = " to ".join(f"{count:,}" for count in sorted({min(samples), max(samples)}))
        notes.append(f"A task has {span} samples.")
    if any("q" in outcome.labels for outcome in found):
        notes.append("Class means do not depend on the samples' order, whatever the features.")
    if config["order"] == "shuffled":
        notes.append(
            "The tasks' samples came mixed, so 'after a task' means after as many samples."
        )
    if config["permute"] == "per_task" and config["scenario"] == "class":
        notes.append("Each task has its own permutation, which gives a sample's task away.")
    return [*notes, *data["notes"]]
