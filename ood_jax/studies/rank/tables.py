"""Results in a table: a column per task, or a row per result."""

import math
import re
from typing import NamedTuple

import pandas as pd

from ood_jax.errors import InputError, some
from ood_jax.studies.rank import cells, words
from ood_jax.studies.rank.columns import Measured, find_results
from ood_jax.studies.rank.config import Config
from ood_jax.studies.rank.layout import Column, Layout, find_layout
from ood_jax.studies.rank.names import flag, folded, is_among

# The dataset of a table that names none, whose tasks may be datasets or environments.
UNNAMED = ""
# The environment of a result on a whole dataset.
WHOLE = ""


class Result(NamedTuple):
    """One number, which is NaN for no result.

    Attributes:
        step: The worth of its last digit.
        column: The header of its column in a user's table.
        bars: That of its error bar's column.
        is_declared: Whether its metric is a cell of a metric column, or a workdir's.
        fault: Why its cell cannot be read. That matters only if the result is used.
    """

    dataset: str
    env: str
    algorithm: str
    seed: str
    value: float
    error: float = math.nan
    is_percent: bool = False
    step: float = 0.0
    metric: str = ""
    selection: str = ""
    column: str = ""
    bars: str = ""
    is_declared: bool = True
    in_warm_up: bool = False
    fault: str = ""


class Reading(NamedTuple):
    """A table's results, its key columns by role, and why other columns were left out."""

    results: list[Result]
    keys: dict[str, str]
    left_out: dict[str, str]


def read_results(frame: pd.DataFrame, config: Config, seen: set[str]) -> Reading:
    """The results in a user's table. `seen` gets the names that `ignore` may mean."""
    layout = find_layout(frame, config, seen)
    if not layout.keys["algorithm"].cells:
        raise InputError("It has no row of results.")
    left_out = dict.fromkeys(layout.empty, "a row without results")
    found = find_results(layout, config, left_out)
    _refuse_repeats(layout, found, config)
    comma = config.comma if config.comma != "auto" else None
    comma = comma or cells.comma_role([cell for one in found for cell in one.column.cells])
    rows = range(len(layout.keys["algorithm"].cells))
    results = [_result(layout, one, row, comma) for row in rows for one in found]
    return Reading(results, {role: key.name for role, key in layout.keys.items()}, left_out)


def _result(layout: Layout, one: Measured, row: int, comma: str | None) -> Result:
    key = {role: column.cells[row] for role, column in layout.keys.items()}
    algorithm, env, name = key["algorithm"], key.get("task", one.task), one.column.name

    def read(column: Column) -> cells.Number:
        fix = f"To leave it out, set {flag('ignore', [column.name])}, or ignore its row."
        if re.search(r"\d,\d{3}", cell := column.cells[row]):
            fix = "Set --config.comma=decimal or --config.comma=thousands."
        return cells.number(cell, f"{algorithm} on {env or name}", comma, fix)

    try:
        number, fault = read(one.column), ""
        bar = read(one.bars) if one.bars else None
    except InputError as error:
        number, bar, fault = cells.Number(math.nan), None, str(error)
    metric = " ".join(filter(None, [key.get("metric"), one.metric]))
    if re.search(r"(?<!\d)%", f"{name} {metric}"):
        number = number._replace(is_percent=True)
    if bar and one.bars:
        is_finer = (bar.is_percent or "%" in one.bars.name) and not number.is_percent
        number = number._replace(
            error=abs(bar.value) / (100 if is_finer and number.value <= 1 else 1)
        )
    return Result(
        *(key.get("dataset", UNNAMED), env, algorithm, key.get("seed", "")),
        *number,
        metric=metric,
        selection=key.get("selection", ""),
        column=name,
        bars=one.bars.name if one.bars else "",
        is_declared=bool(key.get("metric")),
        fault=fault,
    )


def _refuse_repeats(layout: Layout, found: list[Measured], config: Config) -> None:
    """Rows with the same keys, which another column may tell apart."""
    used = [column for one in found for column in (one.column, one.bars)]
    seen: dict[tuple[str, ...], int] = {}
    for row, names in enumerate(zip(*(key.cells for key in layout.keys.values()), strict=True)):
        first, name = seen.setdefault(tuple(map(folded, names)), row), names[0]
        is_wanted = not config.algorithms or is_among(name, config.algorithms)
        if first == row or not is_wanted or words.summary(name):
            continue
        others = [c for c in layout.others if c not in used and c.cells[row] != c.cells[first]]
        if others:
            column = min(others, key=lambda column: len({*column.cells}))
            raise InputError(
                f"{name} has two rows, whose {column.name!r} is "
                f"{some([column.cells[first], column.cells[row]])}. Set "
                f"{flag('roles', [f'{column.name}=algorithm'])} if they are different methods. "
                "The role may also be task, dataset, seed, metric or selection."
            )


def read_seeds(frame: pd.DataFrame) -> list[Result]:
    """The results in a workdir's seeds.csv."""
    return [
        Result(
            row["dataset"],
            WHOLE if row["task"] == "all" else row["task"],
            row["algorithm"],
            row["seed"],
            float(row["value"] or "nan"),
            metric=row["metric"],
            selection=row["selection"],
            in_warm_up=row.get("in_warm_up", "0") not in ("", "0"),
        )
        for row in frame.map(cells.text).to_dict("records")
    ]
