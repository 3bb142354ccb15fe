"""The continual study's tables, figures and notes."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ood_jax import analysis
from ood_jax.analysis import Plot, Report, Table, summarise
from ood_jax.analysis.continual import gain_over_strongest
from ood_jax.analysis.plots import MAX_PANELS, line_panels, panel_grid, shaded_table
from ood_jax.analysis.text import format_summary
from ood_jax.errors import some
from ood_jax.studies.continual.config import CONTROLS
from ood_jax.studies.continual.outcomes import CHANGES, Outcome, outcomes
from ood_jax.studies.shared.common import seed_table
from ood_jax.studies.shared.inspection import overview_tables
from ood_jax.sweep import Results

_NEURON = ("q", "b", "epsilon")
_DEFINITIONS = (
    "Percent: mean ± standard deviation over seeds. Final accuracy is over all test rows after the "
    "last task. Average accuracy is the mean, over tasks, of that on the tasks so far. Balanced "
    "accuracy is the mean of the classes' accuracies. Forgetting is an earlier task's best "
    "accuracy since it came, less its last, as in Mammoth, and backward transfer its last less "
    "that just after it was learnt."
)
_COMPARISON = (
    f"Final accuracy less that of the strongest of the controls ({', '.join(CONTROLS)}) on the "
    "same samples, in points. With two seeds or more it has an interval of at least 95%, over both "
    "the seeds and the test rows, taken as independent. The balanced difference is from the "
    "control with the best balanced accuracy."
)


def report(results: Results) -> Report:
    """Each learner's accuracy and forgetting, what the chaotic features add, and the tasks."""
    config, about, seeds = results.about["config"], results.about["data"], len(results.seeds)
    everyone = outcomes(results)
    found = [o for o in everyone if o.labels["learner"] not in about.get("added_controls", ())]

    def cell(outcome: Outcome, metric: str) -> str:
        summary = summarise(100 * outcome.metrics[metric])
        if not summary.n and outcome.runs:
            return "n/a"
        return format_summary(summary, seeds, outcome.diverged, ".1f")

    cells = [o.keys | {name.replace("_", " "): cell(o, name) for name in o.metrics} for o in found]
    tables = [Table("Accuracy and forgetting", _DEFINITIONS, pd.DataFrame(cells))]
    data = _frames(results, found)
    if len(gains := _gains(results, everyone)):
        data["comparisons"] = gains
        tables.append(
            Table("What the chaotic features add", _COMPARISON, _gain_cells(gains, seeds))
        )
    if about["rows"][1]:
        chosen = [o.keys | {k: o.labels[k] for k in _NEURON} for o in found if "q" in o.labels]
        caption = "The settings with the best final validation accuracy, as a mean over seeds."
        tables.append(Table("Selected neurons", caption, pd.DataFrame(chosen)))
    headlines = len(tables)
    if len(members := _members(results, found)):
        data["tasks"] = members
        tables.append(_task_table(members, about["dealt"]["what"]))
    tables += overview_tables(about.get("overview"))
    title = f"{config['scenario'].capitalize()}-incremental learning"
    return Report(
        title, results, data, tables, _plots(config, found), _notes(results, found), headlines
    )


def _gains(results: Results, found: list[Outcome]) -> pd.DataFrame:
    """comparisons.csv: each GLS learner against the strongest control, if all of those ran."""
    by_name = {
        (o.stream, o.labels["learner"]): o for o in found if "correct_by_block" in o.recorded
    }
    rows = []
    for outcome in by_name.values():
        controls = [own for name in CONTROLS if (own := by_name.get((outcome.stream, name)))]
        if "q" not in outcome.labels or len(controls) < len(CONTROLS):
            continue
        own, *others = correct = np.array(
            [o.values("correct_by_block")[:, -1] for o in (outcome, *controls)]
        )
        if not (is_paired := ~np.isnan(correct).any(axis=(0, 2))).any():
            continue
        tested = results.about["data"]["rows"][2]
        showings = np.nanmax(outcome.values("asked").sum(axis=-1)) / tested
        sizes = np.bincount(np.arange(tested) % own.shape[1])
        gain = gain_over_strongest(own / showings, np.divide(others, showings), sizes)
        plain, balanced = (
            np.array([o.metrics[name][is_paired].mean() for o in (outcome, *controls)])
            for name in ("final_accuracy", "final_balanced_accuracy")
        )
        strongest = {"control": CONTROLS[plain[1:].argmax()], "control_accuracy": plain[1:].max()}
        balanced_gain = {"balanced_difference": balanced[0] - balanced[1:].max()}
        rows.append(outcome.keys | strongest | gain._asdict() | balanced_gain)
    return pd.DataFrame(rows)


def _gain_cells(gains: pd.DataFrame, seeds: int) -> pd.DataFrame:
    def difference(row: Any) -> str:
        ends = "" if np.isnan(row.low) else f" [{100 * row.low:z.1f}, {100 * row.high:z.1f}]"
        return f"{100 * row.difference:z.1f}{ends}" + f" ({row.n} of {seeds} seeds)" * (
            row.n < seeds
        )

    cells = gains.loc[:, :"control"].rename(columns={"control": "strongest control"})
    cells["its accuracy"] = [f"{100 * value:.1f}" for value in gains["control_accuracy"]]
    cells["difference"] = [*map(difference, gains.itertuples())]
    cells["balanced difference"] = [f"{100 * value:z.1f}" for value in gains["balanced_difference"]]
    return cells


def _members(results: Results, found: list[Outcome]) -> pd.DataFrame:
    """tasks.csv: each class or domain in the order of the stream; by seed, if those differ."""
    about, by_seed = results.about["data"], results.about["config"]["shuffle_tasks"]
    deals = {
        (o.labels["tasks"], seed if by_seed else 0): run.metrics["task_of"][-1]
        for o in found
        for seed, run in o.runs.items()
        if about.get("dealt") and "task_of" in run.metrics
    }
    rows = [
        ({"tasks": tasks} if "tasks" in about["swept"] else {})
        | ({"seed": seed} if by_seed else {})
        | {"task": int(task_of[at]) + 1, "name": about["dealt"]["names"][at]}
        | {part: about["dealt"][part][at] for part in ("training_rows", "test_rows")}
        for (tasks, seed), task_of in sorted(deals.items())
        for at in np.argsort(task_of, kind="stable")
    ]
    return pd.DataFrame(rows)


def _task_table(members: pd.DataFrame, what: str) -> Table:
    caption = f"The tasks in order, with their {what}. tasks.csv lists all of those."
    if "seed" in members:
        caption += f" Each seed deals them anew, and this is seed {members['seed'].min()}."
        members = members[members["seed"] == members["seed"].min()]
    tasks = members.groupby([name for name in ("tasks", "task") if name in members])
    cells = tasks.agg(
        {"name": lambda names: some(names, 8), "training_rows": "sum", "test_rows": "sum"}
    )
    cells.columns = [what, "training rows", "test rows"]
    return Table("Tasks", caption, cells.reset_index())


def _frames(results: Results, found: list[Outcome]) -> dict[str, pd.DataFrame]:
    summary = [
        o.keys | {"metric": name} | summarise(values)._asdict()
        for o in found
        for name, values in o.metrics.items()
    ]
    matrix = [
        o.keys | {"after_task": i + 1, "task": j + 1} | summarise(o.matrices[:, i, j])._asdict()
        for o in found
        for i, j in np.ndindex(o.matrices.shape[1:])
    ]
    by_seed = [
        ("continual", o.stream or "stream", o.labels["learner"], "", name, o.metrics[name])
        for name in found[0].metrics
        if name not in CHANGES
        for o in found
    ]
    frames = {"summary": pd.DataFrame(summary), "matrix": pd.DataFrame(matrix)}
    return frames | {"seeds": seed_table(results.seeds, by_seed)}


def _plots(config: dict[str, Any], found: list[Outcome]) -> list[Plot]:
    figures = []
    if finished := [o for o in found if o.runs]:
        points = [
            (o.stream, o.labels["learner"], task, *summarise(values)[:2])
            for o in finished
            for task, values in enumerate(o.curve.T, start=1)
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


def _matrices(found: list[Outcome]) -> Figure:
    figure, grid = panel_grid(len(found), columns=4, size=(3, 2.9))
    for axes, outcome in zip(grid, found, strict=True):
        percent = 100 * np.ma.masked_invalid(outcome.matrices).mean(axis=0).filled(np.nan)
        tasks = range(1, len(percent) + 1)
        shaded_table(axes, percent, tasks, tasks, full=100, spec=".0f", room=10)
        axes.set(xlabel="tested on task", ylabel="after task")
        axes.set_title(f"{outcome.labels['learner']}\n{outcome.stream}".strip(), fontsize="medium")
    return figure


def _notes(results: Results, found: list[Outcome]) -> list[str]:
    config, data = results.about["config"], results.about["data"]
    train, _, test = data["rows"]
    notes = [f"{data['classes']:,} classes, with {train:,} training and {test:,} test rows."]
    if config["scenario"] != "task":
        notes[0] += f" The commonest class has {data['commonest']:.1%} of those."
    if samples := [n for o in found for run in o.runs.values() for n in run.metrics["samples"][-1]]:
        span = " to ".join(f"{count:,}" for count in sorted({min(samples), max(samples)}))
        notes.append(f"A task has {span} samples.")
    if any(o.labels["epochs"] == 0 and o.labels["learner"] in ("cnn", "replay") for o in found):
        notes.append(
            "With epochs=0, a network repeats each task until its balanced accuracy on the task's "
            "training rows is 95%, or its loss on them stops falling. epochs=1 gives one pass."
        )
    notes += dict.fromkeys(note for outcome in found for note in outcome.notes)
    if any("q" in outcome.labels for outcome in found):
        notes.append("Class means do not depend on the samples' order, whatever the features.")
        if "added_controls" not in data and "nearest_mean" in config["learners"]:
            notes.append("These runs lack some of the controls. Launch again for a comparison.")
    if config["order"] == "shuffled":
        notes.append(
            "The tasks' samples came mixed, so 'after a task' means after as many samples."
        )
    if config["permute"] == "per_task" and config["scenario"] == "class":
        notes.append("Each task has its own permutation, which gives a sample's task away.")
    return [*notes, *data["notes"]]
