"""Results in a table: a column per task, or a row per result."""

import math
import re
from typing import NamedTuple

import pandas as pd

from ood_jax.data.tables import named_columns
from ood_jax.errors import InputError
from ood_jax.studies.rank.names import folded

# The dataset of a table that names none, whose tasks may be datasets or environments.
UNNAMED = ""

NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
NO_NUMBER = {"", "?", "na", "n/a", "nan", "null", "#n/a", "<na>", "none", "-", "."}
_BARS = ("se", "sem", "stderr", "std", "sd", "stdev")
_MEANS = ("average", "avg", "mean", "overall")
# The headers that mean each role, as `folded` gives them. An earlier one wins.
_ROLES = {
    "algorithm": ("algorithm", "algorithms", "method", "methods", "model"),
    "task": ("task", "testenv", "environment", "env", "domain"),
    "dataset": ("dataset",),
    "seed": ("seed", "trialseed", "trial", "run"),
    "selection": ("selection",),
    "metric": ("metric",),
}
_VALUES = ("value", "testaccuracy", "testacc", "accuracy", "acc", "mean", "result", "score")
_SUMMARY_ROWS = {*_MEANS, *_BARS, "all", "total", "median"}
_SUMMARY_COLUMN = re.compile(
    rf"({'|'.join([*_MEANS, *_BARS])}|rank|ranking|score|n)([\W_].*)?", re.IGNORECASE
)
_PART_OF_TASK = re.compile(rf"(.+?)[\s_(]+(mean|err|{'|'.join(_BARS)})\)?", re.IGNORECASE)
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


def read_results(frame: pd.DataFrame, notes: list[str], is_ours: bool = False) -> list[Result]:
    """The results in a table. One that `is_ours` is a seeds.csv, whose every row counts."""
    columns = {header: texts(header, column) for header, column in named_columns(frame).items()}
    if {"metric", "mean", "n"} <= columns.keys():
        raise InputError("It is a workdir's summary, which has no seeds. Give its folder.")
    headers = ", ".join(columns)
    keys = {role: cells for role, names in _ROLES.items() if (cells := _take(columns, names))}
    if not (algorithms := keys.get("algorithm")):
        raise InputError(f"It needs a column named algorithm, and has {headers}.")
    if "" in algorithms:
        raise InputError(f"Row {algorithms.index('') + 1} below the header names no algorithm.")
    rows = range(len(frame)) if is_ours else _without_summaries(keys, notes)

    def key(role: str, row: int, default: str = "") -> str:
        return keys[role][row] if role in keys else default

    def result(row: int, env: str, cells: list[str], bars: list[str] | None) -> Result:
        where = f"{algorithms[row]} on {env}"
        value, error, is_percent = number(cells[row], where)
        error = abs(number(bars[row], where)[0]) if bars else error
        names = key("dataset", row, UNNAMED), env, algorithms[row], key("seed", row)
        return Result(*names, value, error, is_percent, key("metric", row), key("selection", row))

    if {"task", "dataset"} & keys.keys() and (values := _take(columns, _VALUES)):
        bars = _take(columns, _BARS)
        return [result(row, key("task", row, "all"), values, bars) for row in rows]
    if "task" in keys:
        raise InputError(f"With a task column it needs one named value, and has {headers}.")
    tasks = _task_columns(columns, notes)
    return [result(row, task, *cells) for row in rows for task, cells in tasks.items()]


def _take(columns: dict[str, list[str]], names: tuple[str, ...]) -> list[str] | None:
    """Removes and returns the column with the earliest of these names."""
    found = (header for name in names for header in columns if folded(header) == name)
    return None if (header := next(found, None)) is None else columns.pop(header)


def _without_summaries(keys: dict[str, list[str]], notes: list[str]) -> list[int]:
    """The rows whose algorithm, task, dataset and seed are not named like a mean or a deviation."""
    rows = list(range(len(keys["algorithm"])))
    for role in ("algorithm", "task", "dataset", "seed"):
        cells = keys.get(role, [])
        odd = {name for name in set(cells) if folded(name).rstrip(".") in _SUMMARY_ROWS}
        if odd and odd != set(cells):
            notes.append(f"Left out the rows whose {role} is {', '.join(sorted(odd))}.")
            rows = [row for row in rows if cells[row] not in odd]
    return rows


def _task_columns(
    columns: dict[str, list[str]], notes: list[str]
) -> dict[str, tuple[list[str], list[str] | None]]:
    """Each task's cells, as `PACS` or `PACS mean`, and its error bars, as `PACS se`."""
    derived = [h for h, cells in columns.items() if _SUMMARY_COLUMN.fullmatch(h) or _is_text(cells)]
    if derived:
        notes.append(f"Left out as no task: the column {', '.join(derived)}.")
    values: dict[str, str] = {}
    bars = {}
    for header in (header for header in columns if header not in derived):
        found = _PART_OF_TASK.fullmatch(header)
        if found and found[2].casefold() != "mean":
            bars[folded(found[1])] = header
        elif values.setdefault(found[1] if found else header, header) != header:
            raise InputError(f"It has two columns for one task, of which one is {header}.")
    tasks = {task: (header, bars.pop(folded(task), None)) for task, header in values.items()}
    if bars:
        raise InputError(f"{min(bars.values())} seems to hold error bars, but of no other column.")
    if not tasks:
        raise InputError("It needs a column for each task.")
    return {task: (columns[h], columns[bar] if bar else None) for task, (h, bar) in tasks.items()}


def _is_text(cells: list[str]) -> bool:
    """Whether a column holds words, such as remarks, and nothing that starts as a number."""
    filled = [_DECORATION.sub("", cell) for cell in cells if cell.casefold() not in _NO_RESULT]
    return bool(filled) and all(cell[:1].isalpha() for cell in filled)


def texts(header: str, column: pd.Series) -> list[str]:
    """A column's cells as text, without the mark that keeps one from being a formula."""
    cells = column.astype(object).where(column.notna(), "")
    return [re.sub(r"^'(?=[=@+-])", "", str(cell).strip()) for cell in cells]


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
    if not found or re.search(r"[\d.,]\s+[\d.]", cell) or not math.isfinite(float(found[1])):
        raise InputError(f"{cell!r}, for {where}, is no number such as 72.6 or 72.6 ± 0.3.")
    return float(found[1]), abs(float(found[3] or "nan")), bool(found[2] or found[4])
