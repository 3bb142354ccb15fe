"""Which of a table's columns hold results, of which task and metric, and which their error bars."""

import collections
import re
from typing import Any

import numpy as np
import pandas as pd

from ood_jax.errors import InputError
from ood_jax.studies.rank.data import words
from ood_jax.studies.rank.data.layout import Column, Layout, Number, comma_role, number
from ood_jax.studies.rank.data.words import flag, folded, heading, is_among, plain, summary

_VALUES = ("value", "result", "mean", "score", "average", "avg", "performance")
# Such as 25.6M, 12 ms, 224x224 and 2021-03-01.
_QUANTITY = re.compile(
    r"[~<>$]?[\d.,]+\s*([KMBGTk]|[KMGT]i?B|[GMT]?FLOPs|m?s|sec|min|h|hrs?|hours?|days?|[x\u00d7]\d*)"
    r"|\d+[-/]\d+[-/]\d+.*|\[\d+\]"
)
_SMALL = 0.25  # An error bar is under this share of its result.


def read_results(table: Layout) -> pd.DataFrame:
    """A row for each cell of results. `table.left_out` gets the reason for each other column."""
    found, config = _find_results(table), table.config
    cells = [cell for column in found for cell in column.cells]
    comma = comma_role(cells) if config.comma == "auto" else config.comma
    firsts: dict[tuple[str, ...], int] = {}
    results = []
    for row, names in enumerate(zip(*(key.cells for key in table.keys.values()), strict=True)):
        is_wanted = not config.algorithms or is_among(names[0], config.algorithms)
        first = firsts.setdefault(tuple(map(folded, names)), row)
        if first != row and is_wanted and not summary(names[0]):
            _refuse_repeat(table, found, first, row)
        keys = dict(zip(table.keys, names, strict=True))
        results += [_result(keys, column, row, comma) for column in found]
    return pd.DataFrame(results)


def _refuse_repeat(table: Layout, found: list[Column], first: int, row: int) -> None:
    """Two rows with the same keys, if another column tells them apart."""
    used = [*found, *(column.bars for column in found)]
    if others := [c for c in table.others if c not in used and c.cells[row] != c.cells[first]]:
        other = min(others, key=lambda column: len({*column.cells}))
        raise InputError(
            f"{table.keys['algorithm'].cells[row]} has two rows, whose {other.name!r} is "
            f"{other.cells[first]}, {other.cells[row]}. Set "
            f"{flag('roles', [f'{other.name}=algorithm'])} if they are different methods. The role "
            "may also be task, dataset, seed, metric or selection."
        )


def _result(keys: dict[str, str], column: Column, row: int, comma: str | None) -> dict[str, Any]:
    env, bars = keys.get("task", column.task), column.bars

    def read(own: Column) -> Number:
        fix = f"To leave it out, set {flag('ignore', [own.name])}, or ignore its row."
        if re.search(r"\d,\d{3}", own.cells[row]):
            fix = "Set --config.comma=decimal or --config.comma=thousands."
        return number(own.cells[row], f"{keys['algorithm']} on {env or column.name}", comma, fix)

    try:
        found, bar, fault = read(column), read(bars) if bars else None, ""
    except InputError as error:
        found, bar, fault = Number(), None, str(error)
    metric = f"{keys.get('metric', '')} {column.metric}".strip()
    if re.search(r"(?<!\d)%", f"{column.name} {metric}"):
        found = found._replace(is_percent=True)
    if bar and bars:
        is_finer = (bar.is_percent or "%" in bars.name) and not found.is_percent
        found = found._replace(error=abs(bar.value) / (100 if is_finer and found.value <= 1 else 1))
    origin = {"column": column.name, "bars": bars.name if bars else "", "fault": fault}
    names = {"env": env, "metric": metric, "is_declared": bool(keys.get("metric"))}
    return keys | names | origin | found._asdict()


def _find_results(table: Layout) -> list[Column]:
    config, is_long, has_datasets = table.config, "task" in table.keys, "dataset" in table.keys
    found: list[Column] = []
    bars: dict[Column, Column | None] = {}  # With the results on their left.
    for column in table.others:
        column.task, column.metric, is_bar = heading(name := column.name, config.metrics)
        if not is_long and (
            listed := [n for n in (name, plain(name)) if is_among(n, config.tasks)]
        ):
            column.task, column.is_chosen = listed[0], True
            column.metric = column.metric if config.metrics else ""
            found.append(column)
        elif is_bar or _is_err_bar(column, table):
            bars[column] = found[-1] if found else None
        elif reason := _why_no_result(column, table):
            table.left_out[name or "a column without a name"] = reason
        else:
            found.append(column)
    is_paired = len(bars) >= sum(not summary(column.task) for column in found)
    for column, before in bars.items():
        _place_bar(column, before, found, table, is_paired)
    if not (found := [column for column in table.others if column in found]):
        reasons = "".join(f" {name} was left out as {why}." for name, why in table.left_out.items())
        raise InputError(f"It has no column of results.{reasons} Name one with --config.metric.")
    _split_variants(found, is_settled=bool(config.tasks or config.metrics))
    are_statistics = all(words.count(column.name) == 1 and summary(column.name) for column in found)
    are_statistics &= len(found) > 1 and not config.tasks
    if is_long or (has_datasets and (are_statistics or _are_metrics(found, table))):
        return _as_metrics(found, table)
    if are_statistics:
        return _with_tasks(_as_metrics(found, table))
    if not has_datasets and (kept := [c for c in found if is_among(c.task, config.tasks)]):
        table.left_out |= {c.name: "not among tasks" for c in found if c not in kept}
        found = kept
    found = _with_tasks(found)
    if not (config.metrics or config.tasks) and (not has_datasets or config.by == "auto"):
        _refuse_other_scales([column for column in found if not summary(column.task)], config.unit)
    return found


def _doubt(column: Column, cause: str, tasks: list[Column]) -> InputError:
    names = [other.name for other in tasks if other is not column]
    return InputError(
        f"The column {column.name!r}, with {column.example!r}, {cause}. Set "
        f"{flag('ignore', [column.name])} to leave it out, or "
        f"{flag('tasks', [*names, column.name])} if it is a task."
    )


def _why_no_result(column: Column, table: Layout) -> str | None:
    filled, numbers, name, config = column.filled, column.numbers, column.name, table.config
    if is_among(plain(name), config.metrics):
        return None
    if (kind := words.fact(name)) == "sure" and not (config.metrics and column.metric):
        return "a fact about the method"
    if not filled:
        return None if name and not kind and any(column.cells) else "empty"
    if not numbers.size:
        is_words = all(re.match(r"[\W_]*([^\W\d_]|$)", c) or _QUANTITY.fullmatch(c) for c in filled)
        return "text" if is_words or kind else None
    is_whole, width = (numbers == numbers.round()).all(), len(table.others)
    if kind == "year" and is_whole and numbers.min() >= 1800 and numbers.max() <= 2100:
        return "years"
    if kind == "rank" and numbers.min() >= 1 and numbers.max() <= max(len(column.cells), 20):
        return "ranks"
    is_score = folded(name) in ("score", "rankingscore") and width > 2 and len(table.keys) == 1
    if is_score and is_whole and abs(numbers).max() < width:
        return "ranking scores"
    if (kind or folded(name) in ("", "id")) and is_whole and {*np.diff(numbers)} == {1}:
        return "row numbers"
    if not kind:
        return None
    headers = [other.name for other in table.others]
    has_value = any(folded(n) in _VALUES[:4] or heading(n)[::2] == ("", False) for n in headers)
    is_long = "task" in table.keys or ("dataset" in table.keys and has_value)
    is_count = is_whole and folded(name) in ("n", "count", "runs")
    if is_count or is_long or any(map(_QUANTITY.fullmatch, filled)):
        return "a fact about the method"
    if config.metrics or (config.tasks and "dataset" not in table.keys):
        return None if config.metrics else "not among tasks"
    rest = [c for c in table.others if not (words.fact(c.name) or heading(c.name).is_bar)]
    raise _doubt(column, "may hold no results", [other for other in rest if other.numbers.size])


def _share(column: Column, of: Column) -> float:
    """The usual size of a column's numbers, as a share of another's."""
    if not (column.numbers.size and of.numbers.size):
        return 0.0
    return float(np.median(abs(column.numbers))) / max(float(np.median(abs(of.numbers))), 1e-300)


def _is_err_bar(column: Column, table: Layout) -> bool:
    """`PACS err` is the error bar of `PACS` if it is small, and is not 100 less that."""
    if found := re.fullmatch(r"(?i)(.+?)[\s_(]+err(or)?\)?", plain(column.name)):
        for other in table.others:
            if is_among(plain(other.name), (found[1], f"{found[1]} mean")):
                is_full = column.numbers.size == other.numbers.size == len(column.cells)
                total = column.numbers + other.numbers if is_full else np.zeros(1)
                is_rest = any((abs(total - whole) <= 0.011 * whole).all() for whole in (1, 100))
                return not is_rest and _share(column, other) < _SMALL / 2
    return False


def _place_bar(
    column: Column, before: Column | None, found: list[Column], table: Layout, is_paired: bool
) -> None:
    """Gives a column such as `PACS se` to its results. SD or SE alone may also be a task.

    The table `is_paired` if it has such a column for every column of results.
    """
    config, is_long = table.config, "task" in table.keys
    base = re.sub(r"(?i)[\s_(]+err(or)?\)?$", " se", plain(column.name))
    task, metric, _ = heading(base, config.metrics)
    owners = [
        other
        for other in found
        if folded((own := heading(other.name, config.metrics)).task) == folded(task)
        and (not metric or words.metric_key(own.metric) == words.metric_key(metric))
    ]
    is_small = before is not None and _share(column, before) < _SMALL
    is_sole = is_long or (is_paired and before and (before.metric or _is_value(before)))
    is_paired = is_paired or bool(before and summary(before.name))
    if is_named := bool(task or metric):
        owner = before if before in owners else next(iter(owners), None)
    elif values := [other for other in found if _is_value(other) and (is_long or len(found) == 1)]:
        owner = values[0]
    else:
        owner = before if is_sole or (is_small and is_paired) else None
    may_be_task = not (is_named or is_small or is_long)  # Or it is the tasks' deviation.
    if owner and (is_named or not owner.bars):
        owner.bars = column
    elif not may_be_task and (
        config.tasks or is_long or is_among(task, config.ignore) or words.fact(task)
    ):
        table.left_out[column.name] = "the error bar of no task"
    elif is_named:
        raise _doubt(column, "seems to hold error bars, but of no other column", found)
    else:
        column.task = column.name
        found.append(column)


def _is_value(column: Column) -> bool:
    return folded(plain(column.name)) in _VALUES


def _split_variants(found: list[Column], is_settled: bool) -> None:
    """Finds the metrics that have no word such as accuracy: `CelebA avg` and `CelebA worst`."""
    parts = {c: words.variant(plain(c.name)) for c in found if not (c.metric or c.is_chosen)}
    tasks = [part.task for part in parts.values()] + [c.task for c in found if c.metric]
    for column, (task, metric, _) in parts.items():
        is_twin = sum(folded(other) == folded(task) for other in tasks) > 1
        if metric and is_twin and (task or not any(tasks) or not summary(column.task)):
            column.task, column.metric = task, metric
    # With every pair of PACS, VLCS and foo, bar, either half may be the metrics.
    pairs = {c: tuple(re.split(r"[\s_/]+(?=[^\s_/]+$)", c.task)) for c in parts if not c.metric}
    if not is_settled and {*map(len, pairs.values())} == {2}:
        first, second = map(set, zip(*pairs.values(), strict=True))
        is_full = len({*pairs.values()}) == len(first) * len(second) > max(len(first), len(second))
        if is_full and not first & second and not re.search(r"\d", "".join(second)):
            for column, (task, metric) in pairs.items():
                column.task, column.metric = task, metric.strip("()[]")


def _are_metrics(found: list[Column], table: Layout) -> bool:
    """Beside a dataset column, whether the columns are metrics, or else its environments."""
    if len(found) == 1 or not found[0].task or _is_value(found[0]):
        return True
    if any(c.is_chosen for c in found) or all(c.task and c.metric for c in found):
        return False
    tasks = [column for column in found if not summary(column.name)]
    if any(_is_value(column) or not column.task for column in tasks):
        return True
    is_full = all(column.filled == column.cells for column in tasks)
    is_numbered = all(re.search(r"\d", column.task) for column in tasks)
    several = len({*table.keys["dataset"].cells}) > 1 and len(tasks) > 1
    if several and is_full and not is_numbered and table.config.by == "auto":
        raise InputError(
            f"The columns {tasks[0].name!r}, with {tasks[0].example!r}, and {tasks[1].name!r} may "
            f"be metrics or environments. Set {flag('metric', [tasks[0].name])} to rank by one, or "
            "--config.by=dataset to average them."
        )
    return False


def _as_metrics(found: list[Column], table: Layout) -> list[Column]:
    """Where rows name the tasks, each column is a metric. One named value needs no choice."""
    wanted, rest = table.config.metrics, [c.name for c in found if not _is_value(c)]
    is_asked = any(heading(name, wanted).metric for name in rest)
    is_clear = all(
        summary(n) in ("least", "most", "median") and "worst" not in folded(n) for n in rest
    )
    values = [*filter(_is_value, found)]
    if len(values) == 1 and not is_among((value := values[0]).task, wanted):
        is_named = folded(value.name) in _VALUES[:2] and not is_asked
        if is_clear or is_named:
            table.left_out |= dict.fromkeys(rest, f"not the {value.name}")
            return [Column(value.name, value.cells, bars=value.bars)]
    for column in found:
        column.task, column.metric = "", plain(column.name)
    return found


def _with_tasks(found: list[Column]) -> list[Column]:
    """A column such as `accuracy` names no task, and `Avg acc` beside tasks is their summary."""
    has_tasks = any(column.task for column in found)
    seen: collections.Counter[str] = collections.Counter()
    repeats = collections.Counter(column.name for column in found)
    for column in found:
        seen[name := plain(column.name)] += 1
        if has_tasks and not column.task and summary(name):
            rest = words.variant(column.metric).task
            is_shared = any(words.metric_key(c.metric) == words.metric_key(rest) for c in found)
            column.task, column.metric = name, rest if is_shared else ""
        elif not column.task:
            column.task = f"task {seen[name]}" if repeats[column.name] > 1 else "result"
        elif repeats[column.name] > 1 and summary(name):
            column.task = f"{name} {seen[name]}"
    metrics = {column.metric for column in found if not summary(column.task)}
    for column in found if len(metrics) == 1 else ():
        column.metric = column.metric or next(iter(metrics))
    if len(found) == 1 and found[0].task == "result":
        found[0].task = plain(found[0].name) or "result"
    return found


def _refuse_other_scales(tasks: list[Column], unit: str) -> None:
    """Whatever its name, a column of counts among percentages is no task unless it is listed."""
    numbers = [column.numbers for column in tasks]
    if len(tasks) < 2 or not all(map(len, numbers)):
        return
    tops, sizes = np.array([v.max() for v in numbers]), np.array([np.median(v) for v in numbers])
    is_whole = np.array([(v == v.round()).all() for v in numbers])
    for i, column in enumerate(tasks):
        rest = np.arange(len(tasks)) != i
        usual = np.median(sizes[rest])
        is_over = tops[i] > 100 and (tops[rest] <= 100).any() and unit != "plain"
        is_far = not _SMALL * usual <= sizes[i] <= usual / _SMALL
        if not column.metric and (is_over or (is_whole[i] and is_far and not is_whole[rest].all())):
            raise _doubt(column, "is on another scale than the rest", tasks)
