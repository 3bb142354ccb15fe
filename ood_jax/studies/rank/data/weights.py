"""Each task's difficulty, from difficulty workdirs and tables."""

import math
import pathlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ood_jax.data.tables import find_column, named_columns, read_cells
from ood_jax.errors import InputError, some
from ood_jax.studies.rank.config import BY_ACCURACY, Config
from ood_jax.studies.rank.data.layout import comma_role, number, texts
from ood_jax.studies.rank.data.sources import workdir_about, workdir_table
from ood_jax.studies.rank.data.words import folded, heading


def load(config: Config, tasks: list[str], notes: list[str]) -> np.ndarray | None:
    """The tasks' weights [T], or None if the config gives no difficulty."""
    if not config.difficulty:
        notes.append("There is no weighted ranking. For one, set difficulty.")
        return None
    given = [pair for source in config.difficulty for pair in _read(source, config.weight, notes)]
    weights = {
        # A task is PACS if its column is `PACS accuracy`.
        task: {v for name, v in given if folded(name) == folded(task)}
        or {v for name, v in given if folded(heading(name).task) == folded(task)}
        for task in tasks
    }
    if absent := [task for task in tasks if not weights[task]]:
        raise InputError(
            f"There is no difficulty for {some(absent)}. It is given for "
            f"{some(dict.fromkeys(name for name, _ in given), 12)}. See also by=dataset."
        )
    for task, values in weights.items():
        if any(map(math.isnan, values)):
            raise InputError(
                f"The difficulty of {task} is missing, or is the ratio 0/0 of equal accuracies. "
                f"Give one, or set weight to mean_gap or difficulty_ratio{BY_ACCURACY}."
            )
        if len(values) > 1:
            raise InputError(f"{task} has several difficulties: {sorted(values)}. Keep one.")
        if (value := min(values)) < 0:
            raise InputError(f"The difficulty of {task} is {value:g}, and must be at least 0.")
    found = np.array([values.pop() for values in weights.values()])
    if not found.any():
        raise InputError("Every task has the difficulty 0, so there is nothing to weigh by.")
    least, most = found[found > 0].min(), found.max()
    if config.unit != "plain" and least <= 1 < most and 20 * least < most:
        raise InputError(
            f"The difficulties seem to mix percentages with fractions: {most:g} and {least:g}. Use "
            "one unit, or set unit=plain."
        )
    if weightless := [task for task, weight in zip(tasks, found, strict=True) if not weight]:
        notes.append(f"With the difficulty 0, {some(weightless)} has no say in the weighting.")
    if len(tasks) > 1 and np.allclose(found, found[0], rtol=1e-9, atol=0):
        notes.append(
            f"Every task has the difficulty {found[0]:.3g}, so the weighted ranking is the "
            "average's. A difficulty workdir also has weight=mean_gap."
        )
    return found


def _read(source: Any, weight: str, notes: list[str]) -> Iterator[tuple[str, float]]:
    if isinstance(source, Mapping):
        is_table = {"task", "difficulty"} <= source.keys()
        if is_table and np.size(source["task"]) != np.size(source["difficulty"]):
            raise InputError("The difficulty table's two columns must be as long as each other.")
        rows = source if is_table else source.items()
        source = pd.DataFrame(rows, columns=["task", "difficulty"])
    if not isinstance(source, str):
        return _from_table(source, weight)
    about = workdir_about(source, notes)
    if about is None and not pathlib.Path(source).expanduser().is_dir():
        return _from_table(read_cells(source), weight)
    if about is None or about.get("study") != "difficulty":
        raise InputError(f"{source} is no workdir of the difficulty study.")
    data, summary = about["data"], workdir_table(source, "summary.csv")
    if weight not in {*summary["metric"]}:  # Its only figures are by accuracy.
        weight = weight.removesuffix(BY_ACCURACY)
    notes.append(f"Difficulty: the {weight} of {source}.")
    if any(1 in task["classes"] for task in data["tasks"].values()):
        notes.append(f"{source} has environments of one class, so its difficulty means little.")
    pairs = [*_from_table(summary, weight)]
    whole = data["name"], float(np.mean([value for _, value in pairs]))
    return iter([*pairs, *((f"{data['name']}/{task}", value) for task, value in pairs), whole])


def _from_table(frame: pd.DataFrame, weight: str) -> Iterator[tuple[str, float]]:
    columns = {header: texts(column) for header, column in named_columns(frame).items()}
    tasks = columns[find_column("task", columns, "column of the difficulty table:")]
    is_summary = {"metric", "mean"} <= columns.keys()
    header = "mean" if is_summary else find_column("difficulty", columns, "column of that table:")
    comma = comma_role(columns[header])
    for row, task in enumerate(tasks):
        if not is_summary or columns["metric"][row] == weight:
            found = number(columns[header][row], f"the difficulty of {task}", comma)
            yield task, found.value / 100 if found.is_percent else found.value
