"""The continual study's tables, figures and notes.

All of it comes from `Results` alone. `scores` works out the figures, and `plots` draws them.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ood_jax.analysis import Report, Scores, Table
from ood_jax.analysis.scores import summary_table
from ood_jax.errors import some
from ood_jax.studies.continual.config.learners import CONTROLS
from ood_jax.studies.continual.report.opening import opening, standings_of
from ood_jax.studies.continual.report.plots import plots
from ood_jax.studies.continual.report.scores import (
    ACCURACIES,
    Learning,
    by_class,
    gains,
    learnings,
    prequential_by_task,
    reported,
    scores_of,
    stream_name,
)
from ood_jax.studies.continual.trials import NEURON, About, Dealt
from ood_jax.studies.shared.inspection import overview_tables
from ood_jax.sweep import Results

_MOST_COLUMNS = 20  # Of classes in a table.
_DEFINITIONS = (
    "Percent: mean ± standard deviation over seeds. Final accuracy is over all test rows after the "
    "last task. Average accuracy is the mean, over tasks, of that on the tasks so far. Balanced "
    "accuracy is the mean of the classes' accuracies. Forgetting is an earlier task's best "
    "accuracy since it came, less its last, as in Mammoth, and backward transfer its last less "
    "that just after it was learnt."
)
_PREQUENTIAL = (
    " Prequential accuracy is on the training samples, each batch just before it was first learnt."
)
_COMPARISON = (
    f"Final accuracy less that of the strongest of the controls ({', '.join(CONTROLS)}) on the "
    "same samples, in points. With two seeds or more it has an interval of at least 95%, over both "
    "the seeds and the test rows, taken as independent unless they were split by cluster or "
    "by time. The balanced difference is from the control with the best balanced accuracy."
)


def report(results: Results) -> Report:
    """Each learner's accuracy and forgetting, what the chaotic features add, and the tasks."""
    config, about, seeds = results.about["config"], About.of(results), len(results.seeds)
    everyone = learnings(results)
    found = reported(results, everyone)
    compared = gains(results, everyone)
    judged = standings_of(results, found, scores_of(results, found), compared)
    scores = judged.scores
    headings = {metric: metric.replace("_", " ") for metric in scores.metrics}
    cells = scores.pivot(scores.keys, "metric", headings, spec=".1f", scale=100)
    tested_first = [one.setting for one in found if "prequential_accuracy" in one.metrics]
    caption = _DEFINITIONS + _PREQUENTIAL * bool(tested_first)
    if tested_first and about.first_sets_scale:
        caption += " It leaves out the first task, whose rows gave the inputs their scale."
    caption += " Learners are compared in final accuracy, on each stream."
    caption += " joint is not ranked." * any(one.setting.key[0] == "joint" for one in found)
    tables = [Table("Accuracy and forgetting", caption, cells)]
    matrix = [
        (*one.setting.key, after + 1, task + 1, one.matrices[:, after, task])
        for one in found
        for after, task in np.ndindex(one.matrices.shape[1:])
    ]
    data = {
        "summary": scores.summarise(),
        "matrix": summary_table([*scores.keys, "after_task", "task"], matrix),
        "seeds": scores.for_ranking(
            ACCURACIES,
            lambda *key: ("continual", stream_name(results, key) or "stream", key[0], ""),
        ),
    }
    if len(compared):
        data["comparisons"] = compared
        cells = _gain_cells(compared, seeds)
        tables.append(Table("What the chaotic features add", _COMPARISON, cells))
    tables += _selected(found, scores.keys) if about.rows[1] else []
    headlines = len(tables)
    if tested_first:
        by_task = [
            (*setting.key, task, values)
            for setting in tested_first
            for task, values in prequential_by_task(about, setting).items()
        ]
        data["prequential"] = summary_table([*scores.keys, "task"], by_task)
    if (classes := by_class(results, found)).rows:
        data["classes"] = classes.summarise().drop(columns="metric")
        tables.append(_class_table(classes))
    if about.state_bytes:
        tables.append(_memory_table(about.state_bytes, found))
    if about.dealt and len(members := _members(results, about.dealt, found)):
        data["tasks"] = members
        tables.append(_task_table(members, about.dealt.what))
    tables += overview_tables(about.overview)
    title = f"{config['scenario'].capitalize()}-incremental learning"
    figures, notes = plots(found, judged), _notes(results, found)
    answer = [opening(judged, found, compared, results)]
    return Report(title, results, data, tables, figures, notes, headlines, opening=answer)


def _selected(found: list[Learning], keys: tuple[str, ...]) -> list[Table]:
    caption = "The settings with the best final validation accuracy, as a mean over seeds."
    labels = [one.setting.labels for one in found if one.setting.finished]
    neurons = pd.DataFrame([own for own in labels if "q" in own], columns=[*keys, *NEURON])
    draws = [own for own in labels if "hyperparameters" in own]
    drawn = pd.DataFrame(draws, columns=[*keys, "draw", "hyperparameters"])
    titles = {"Selected neurons": neurons, "Selected hyperparameters": drawn}
    return [Table(title, caption, cells) for title, cells in titles.items() if len(cells)]


def _class_table(classes: Scores) -> Table:
    names = list(dict.fromkeys(row.key[-1] for row in classes.rows))
    caption = "Percent, after the last task, in the order of the stream. classes.csv has them too."
    if len(names) > _MOST_COLUMNS:
        caption = f"Percent, after the last task. classes.csv has all {len(names):,} classes."
    headings = {name: name for name in names[:_MOST_COLUMNS]}
    cells = classes.pivot(classes.keys[:-1], "class", headings, spec=".1f", scale=100)
    return Table("Accuracy by class", caption, cells)


def _memory_table(sizes: Mapping[str, int], found: list[Learning]) -> Table:
    names = dict.fromkeys(one.setting.key[0] for one in found)
    cells = pd.DataFrame({"learner": [*names], "kB": [f"{sizes[n] / 1000:,.1f}" for n in names]})
    caption = "The state that a learner carries along the stream, with any optimiser and buffer."
    return Table("Memory", caption + " joint needs all the data too." * ("joint" in names), cells)


def _gain_cells(gains: pd.DataFrame, seeds: int) -> pd.DataFrame:
    def difference(row: Any) -> str:
        ends = "" if np.isnan(row.low) else f" [{100 * row.low:z.1f}, {100 * row.high:z.1f}]"
        remark = f" ({row.n} of {seeds} seeds)" if row.n < seeds else ""
        return f"{100 * row.difference:z.1f}{ends}{remark}"

    cells = gains.loc[:, :"control"].rename(columns={"control": "strongest control"})
    cells["its accuracy"] = [f"{100 * value:.1f}" for value in gains["control_accuracy"]]
    cells["difference"] = [*map(difference, gains.itertuples())]
    cells["balanced difference"] = [f"{100 * value:z.1f}" for value in gains["balanced_difference"]]
    return cells


def _members(results: Results, dealt: Dealt, found: list[Learning]) -> pd.DataFrame:
    """tasks.csv: each class or domain in the order of the stream; by seed, if those differ."""
    about, by_seed = About.of(results), results.about["config"]["shuffle_tasks"]
    deals = {
        (run.labels["tasks"], run.record.seed if by_seed else 0): run.record.metrics["task_of"][-1]
        for one in found
        for run in one.setting.finished
        if "task_of" in run.record.metrics
    }
    rows = [
        ({"tasks": tasks} if "tasks" in about.swept else {})
        | ({"seed": seed} if by_seed else {})
        | {"task": int(task_of[at]) + 1, "name": dealt.names[at]}
        | {"training_rows": dealt.training_rows[at], "test_rows": dealt.test_rows[at]}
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


def _notes(results: Results, found: list[Learning]) -> list[str]:
    config, about = results.about["config"], About.of(results)
    train, _, test = about.rows
    notes = [f"{about.classes:,} classes, with {train:,} training and {test:,} test rows."]
    if config["scenario"] != "task":
        notes[0] += f" The commonest class has {about.commonest:.1%} of those."
    labels = [one.setting.labels for one in found]
    runs = [run.record for one in found for run in one.setting.finished]
    if samples := [count for run in runs for count in run.metrics["samples"][-1]]:
        span = " to ".join(f"{count:,}" for count in sorted({min(samples), max(samples)}))
        notes.append(f"A task has {span} samples.")
    if any(own["epochs"] == 0 and own["learner"] in about.repeating for own in labels):
        notes.append(
            "With epochs=0, a network repeats each task until its balanced accuracy on the task's "
            "training rows is 95%, or its loss on them stops falling. epochs=1 gives one pass."
        )
    if any(own["learner"] == "joint" for own in labels):
        notes.append(
            "joint is an upper bound: at each task it starts afresh on all tasks so far, mixed. "
            "With epochs=0 it goes on to 99%."
        )
    notes += dict.fromkeys(note for one in found for note in one.notes)
    if any("q" in own for own in labels):
        notes.append("Class means do not depend on the samples' order, whatever the features.")
        if about.added_controls is None and "nearest_mean" in config["learners"]:
            notes.append("These runs lack some of the controls. Launch again for a comparison.")
    if config["order"] == "shuffled":
        notes.append(
            "The tasks' samples came mixed, so 'after a task' means after as many samples."
        )
    if config["permute"] == "per_task" and config["scenario"] == "class":
        notes.append("Each task has its own permutation, which gives a sample's task away.")
    return [*notes, *about.notes]
