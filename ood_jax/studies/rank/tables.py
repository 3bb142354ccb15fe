"""Results in a table: a column per task, or a row per result."""

import math
import re
from typing import NamedTuple

import pandas as pd

from ood_jax.data.table_cells import NO_NUMBER, NUMBER, Cells, named_columns
from ood_jax.errors import InputError
from ood_jax.studies.rank.names import folded

# The headers that mean each role, as `folded` gives them.
_ROLES = {
    "algorithm": ("algorithm", "algorithms", "method", "methods", "model"),
    "task": ("task", "testenv", "environment", "domain"),
    "dataset": ("dataset",),
    "seed": ("seed", "trial", "trialseed", "run"),
    "selection": ("selection",),
    "metric": ("metric",),
    "value": ("value", "accuracy", "acc", "testaccuracy", "result", "score"),
}
_DERIVED = re.compile(r"(average|avg|mean|overall|rank|ranking|score)\b.*", re.IGNORECASE)
_ERROR_COLUMN = re.compile(r"(.+?)[\s_(]+(se|sem|stderr|err|std|sd)\)?", re.IGNORECASE)
_CELL = re.compile(rf"({NUMBER})(%?)(?:(?:±|\+/?-|\\pm|\()({NUMBER})(%?)\)?)?")
_DECORATION = re.compile(r"[\s*†‡$]|\\(?=%)")
_NO_RESULT = NO_NUMBER | {"x", "missing", "--", "\u2013", "\u2014"}


class Result(NamedTuple):
    """One number. An `env` of "all" stands for its whole dataset, and NaN for no result."""

    dataset: str
    env: str
    algorithm: str
    seed: str
    value: float
    error: float = math.nan
    is_percent: bool = False
    metric: str = ""
    selection: str = ""


def read_results(frame: pd.DataFrame, name: str, notes: list[str]) -> list[Result]:
    """The results in a table. `name` is the dataset's, unless a column says."""
    columns = {header: texts(header, column) for header, column in named_columns(frame).items()}
    roles = {
        role: header
        for role, spellings in _ROLES.items()
        for header in reversed(columns)
        if folded(header) in spellings
    }
    if "algorithm" not in roles:
        raise InputError(f"It needs a column named algorithm, and has {', '.join(columns)}.")
    if {"metric", "mean", "n"} <= columns.keys():
        raise InputError("It is a workdir's summary, which has no seeds. Give its folder.")
    is_long = bool({"task", "dataset"} & roles.keys()) and "value" in roles
    if not is_long:
        roles.pop("value", None)
    keys = {role: columns.pop(header) for role, header in roles.items()}
    rows = range(len(frame))
    algorithms = keys["algorithm"]
    if "" in algorithms:
        raise InputError(f"Row {algorithms.index('') + 1} below the header names no algorithm.")

    def key(role: str, row: int, default: str = "") -> str:
        return keys[role][row] if role in keys else default

    def result(row: int, env: str, cell: str, bar: str = "") -> Result:
        where = f"{algorithms[row]} on {env}"
        value, error, is_percent = number(cell, where)
        error = number(bar, where)[0] if bar else error
        names = key("dataset", row, name), env, algorithms[row], key("seed", row)
        return Result(*names, value, error, is_percent, key("metric", row), key("selection", row))

    if is_long:
        return [result(row, key("task", row, "all"), keys["value"][row]) for row in rows]
    bars = _error_columns(columns)
    if derived := [header for header in columns if _DERIVED.fullmatch(header)]:
        notes.append(f"Left out as no task: the column {', '.join(derived)}.")
    if means := [
        algorithm for algorithm in algorithms if folded(algorithm) in ("average", "avg", "mean")
    ]:
        notes.append(f"Left out as no algorithm: the row {means[0]}.")
    if not (tasks := [header for header in columns if header not in derived]):
        raise InputError("It needs a column for each task.")
    return [
        result(row, task, columns[task][row], bars[task][row] if task in bars else "")
        for row in rows
        if algorithms[row] not in means
        for task in tasks
    ]


def texts(header: str, column: pd.Series) -> list[str]:
    """A column's cells as text, without the mark that keeps one from being a formula."""
    cells = Cells.of(header, column)
    return [re.sub(r"^'(?=[=@+-])", "", text) for text in cells.texts[cells.codes]]


def number(cell: str, where: str) -> tuple[float, float, bool]:
    """A cell's value, its error bar or NaN, and whether it is marked as a percentage.

    >>> number("72,6 ± 0,3 %", "ERM on PACS")
    (72.6, 0.3, True)
    """
    if cell.casefold() in _NO_RESULT:
        return math.nan, math.nan, False
    plain = _DECORATION.sub("", cell).replace("\u2212", "-")
    if re.match(r"[+-]?[1-9]\d{0,2},\d{3}(?!\d)", plain):
        raise InputError(f"The comma in {cell!r}, for {where}, is ambiguous. Use a decimal point.")
    found = _CELL.fullmatch(plain.replace(",", "."))
    if not found or not math.isfinite(float(found[1])):
        raise InputError(f"{cell!r}, for {where}, is no number such as 72.6 or 72.6 ± 0.3.")
    return float(found[1]), abs(float(found[3] or "nan")), bool(found[2] or found[4])


def _error_columns(columns: dict[str, list[str]]) -> dict[str, list[str]]:
    """Takes out the columns such as `PACS se`, and returns them by their task."""
    tasks = {folded(header): header for header in columns}
    return {
        tasks[folded(found[1])]: columns.pop(header)
        for header in list(columns)
        if (found := _ERROR_COLUMN.fullmatch(header)) and folded(found[1]) in tasks
    }
