"""Which of a table's columns hold results, of which task and metric, and which their error bars."""

import collections
import dataclasses
import re

import numpy as np

from ood_jax.errors import InputError
from ood_jax.studies.rank import cells, words
from ood_jax.studies.rank.config import Config
from ood_jax.studies.rank.layout import Column, Layout
from ood_jax.studies.rank.names import flag, folded, is_among

_VALUES = ("value", "result", "mean", "score", "average", "avg", "performance")
# Such as 25.6M, 12 ms, 224x224 and 2021-03-01.
_QUANTITY = re.compile(
    r"[~<>$]?[\d.,]+\s*([KMBGTk]|[KMGT]i?B|[GMT]?FLOPs|m?s|sec|min|h|hrs?|hours?|days?|[x\u00d7]\d*)"
    r"|\d+[-/]\d+[-/]\d+.*|\[\d+\]"
)
# An error bar is under this share of its result.
_SMALL = 0.25


@dataclasses.dataclass
class Measured:
    """A column of results. `is_chosen` if the config's `tasks` names it."""

    column: Column
    task: str
    metric: str
    is_chosen: bool = False
    bars: Column | None = None


def find_results(layout: Layout, config: Config, left_out: dict[str, str]) -> list[Measured]:
    """The columns of results. `left_out` gets the reason for each of the others."""
    is_long = "task" in layout.keys
    found: list[Measured] = []
    bars: list[tuple[Column, Measured | None]] = []
    for column in layout.others:
        task, metric, is_bar = words.heading(column.name, config.metrics)
        is_chosen = not is_long and is_among(column.name, config.tasks)
        if is_chosen or (not is_long and is_among(words.plain(column.name), config.tasks)):
            name = column.name if is_chosen else words.plain(column.name)
            found.append(Measured(column, name, metric * bool(config.metrics), True))
        elif is_bar or _is_err_bar(column, layout.others) or _is_repeated_bar(column):
            bars.append((column, found[-1] if found else None))
        elif reason := _why_no_result(column, layout, config):
            left_out[column.name or "a column without a name"] = reason
        else:
            found.append(Measured(column, task, metric))
    is_paired = len(bars) >= sum(not words.summary(one.task) for one in found)
    for column, before in bars:
        _place_bar(column, before, found, config, is_long, left_out, is_paired)
    found.sort(key=lambda one: [column is one.column for column in layout.others].index(True))
    if not found:
        reasons = "".join(f" {name} was left out as {why}." for name, why in left_out.items())
        raise InputError(f"It has no column of results.{reasons} Name one with --config.metric.")
    _split_variants(found, config)
    if len(found) > 1 and not config.tasks and all(_is_statistic(one) for one in found):
        found = _as_metrics(found, config, left_out)
        if not is_long and "dataset" not in layout.keys:
            _name_tasks(found)
        return found
    if is_long or ("dataset" in layout.keys and _are_metrics(found, layout, config)):
        return _as_metrics(found, config, left_out)
    found = _narrowed(found, layout, config, left_out)
    _name_tasks(found)
    if not config.metrics and ("dataset" not in layout.keys or config.by == "auto"):
        _refuse_other_scales(found, config)
    return found


def _either(column: Column, found: list[Measured] | list[Column]) -> str:
    names = [(one.column if isinstance(one, Measured) else one).name for one in found]
    return (
        f"Set {flag('ignore', [column.name])} to leave it out, or "
        f"{flag('tasks', [*names, column.name])} if it is a task."
    )


def _why_no_result(column: Column, layout: Layout, config: Config) -> str | None:
    filled, name = cells.filled(column.cells), column.name
    if is_among(words.plain(name), config.metrics):
        return None
    kind, numbers = words.fact(name), cells.values(filled)
    if kind == "sure" and not (config.metrics and words.heading(name, config.metrics).metric):
        return "a fact about the method"
    if not filled:
        return None if name and not kind and any(column.cells) else "empty"
    if np.isnan(numbers).all():
        is_words = all(re.match(r"[\W_]*([^\W\d_]|$)", c) or _QUANTITY.fullmatch(c) for c in filled)
        return "text" if is_words or kind else None
    numbers = numbers[~np.isnan(numbers)]
    is_whole = (numbers == numbers.round()).all()
    if kind == "year" and is_whole and ((numbers >= 1800) & (numbers <= 2100)).all():
        return "years"
    if kind == "rank" and numbers.min() >= 1 and numbers.max() <= max(len(column.cells), 20):
        return "ranks"
    is_score = folded(name) in ("score", "rankingscore") and len(layout.others) > 2
    if is_score and is_whole and abs(numbers).max() < len(layout.others) and len(layout.keys) == 1:
        return "ranking scores"
    counts = is_whole and len(numbers) > 1 and (np.diff(numbers) == 1).all()
    if counts and (kind or folded(name) in ("", "id")):
        return "row numbers"
    is_count = is_whole and folded(name) in ("n", "count", "runs")
    is_long = "task" in layout.keys or (
        "dataset" in layout.keys and any(_names_a_value(other.name) for other in layout.others)
    )
    if kind and (is_count or is_long or any(map(_QUANTITY.fullmatch, filled))):
        return "a fact about the method"
    if kind and (config.metrics or (config.tasks and "dataset" not in layout.keys)):
        return None if config.metrics else "not among tasks"
    if kind:
        rest = [c for c in layout.others if not words.fact(c.name) and cells.parse(c.example)]
        raise InputError(
            f"The column {name!r}, with {column.example!r}, may hold no results. "
            + _either(column, [c for c in rest if not words.heading(c.name).is_bar])
        )
    return None


def _names_a_value(name: str) -> bool:
    return folded(name) in _VALUES[:4] or words.heading(name)[::2] == ("", False)


def _share(column: Column, of: Column) -> float:
    """The usual size of a column's numbers, as a share of another's."""
    sizes = [abs(cells.values(one.cells)) for one in (column, of)]
    if any(np.isnan(size).all() for size in sizes):
        return 0.0
    return float(np.nanmedian(sizes[0]) / max(float(np.nanmedian(sizes[1])), 1e-300))


def _is_repeated_bar(column: Column) -> bool:
    """What pandas calls a second column named std."""
    return bool(re.fullmatch(r"(std|se|sd)\.\d+", column.name, re.IGNORECASE))


def _is_err_bar(column: Column, others: list[Column]) -> bool:
    """`PACS err` is the error bar of `PACS` if it is small, and is not 100 less that."""
    found = re.fullmatch(r"(.+?)[\s_(]+err(or)?\)?", words.plain(column.name), re.IGNORECASE)
    for other in others if found else ():
        if found and folded(words.plain(other.name)) in (
            folded(found[1] + x) for x in ("", " mean")
        ):
            total = cells.values(column.cells) + cells.values(other.cells)
            is_rest = any((abs(total - whole) <= 0.011 * whole).all() for whole in (1, 100))
            return not is_rest and _share(column, other) < _SMALL / 2
    return False


def _place_bar(
    column: Column,
    before: Measured | None,
    found: list[Measured],
    config: Config,
    is_long: bool,
    left_out: dict[str, str],
    is_paired: bool,
) -> None:
    """Gives a column such as `PACS se` to its results. SD or SE alone may also be a task.

    The table `is_paired` if it has such a column for every column of results.
    """
    base = re.sub(r"[\s_(]+err(or)?\)?$", " se", words.plain(column.name), flags=re.IGNORECASE)
    task, metric, _ = words.heading(re.sub(r"\.\d+$", "", base), config.metrics)
    owners = [
        one
        for one in found
        if folded((own := words.heading(one.column.name, config.metrics)).task) == folded(task)
        and (not metric or words.metric_key(own.metric) == words.metric_key(metric))
    ]
    if (task or metric) and owners:
        (before if before in owners and before else owners[0]).bars = column
        return
    is_small = before is not None and _share(column, before.column) < _SMALL
    if not (task or metric):
        is_sole = is_long or (is_paired and before and (before.metric or _is_value(before)))
        is_paired = is_paired or bool(before and words.summary(before.column.name))
        if named := [one for one in found if _is_value(one) and (is_long or len(found) == 1)]:
            before, is_sole = named[0], True
        if before and not before.bars and (is_sole or (is_small and is_paired)):
            before.bars = column
            return
        if not is_small and not is_long:  # Unless the numbers are the tasks' deviation.
            found.append(Measured(column, column.name, ""))
            return
    if config.tasks or is_long or is_among(task, config.ignore) or words.fact(task):
        left_out[column.name] = "the error bar of no task"
    elif task or metric:
        raise InputError(
            f"The column {column.name!r}, with {column.example!r}, seems to hold error bars, but "
            f"of no other column. {_either(column, found)}"
        )
    else:
        found.append(Measured(column, column.name, ""))


def _is_value(one: Measured) -> bool:
    return folded(words.plain(one.column.name)) in _VALUES


def _is_statistic(one: Measured) -> bool:
    return words.count(one.column.name) == 1 and bool(words.summary(one.column.name))


def _split_variants(found: list[Measured], config: Config) -> None:
    """Finds the metrics that have no word such as accuracy: `CelebA avg` and `CelebA worst`."""
    open_ = [one for one in found if not one.metric and not one.is_chosen]
    parts = [words.variant(words.plain(one.column.name)) for one in open_]
    counts = collections.Counter(folded(part.task) for part in parts)
    has_tasks = any(part.task for part in parts) or any(one.task and one.metric for one in found)
    for one, part in zip(open_, parts, strict=True):
        is_twin = counts[folded(part.task)] > 1 or any(
            other.metric and folded(other.task) == folded(part.task) for other in found
        )
        if part.metric and is_twin and (part.task or not has_tasks or not words.summary(one.task)):
            one.task, one.metric = part.task, part.metric
    # With every pair of PACS, VLCS and foo, bar, either half may be the metrics.
    open_ = [one for one in open_ if not one.metric]
    pairs = [tuple(re.split(r"[\s_/]+(?=[^\s_/]+$)", one.task)) for one in open_]
    if not config.tasks and not config.metrics and {*map(len, pairs)} == {2}:
        first, second = ({*half} for half in zip(*pairs, strict=True))
        is_full = len({*pairs}) == len(first) * len(second) and min(len(first), len(second)) > 1
        if is_full and not first & second and not re.search(r"\d", "".join(second)):
            for one, (task, metric) in zip(open_, pairs, strict=True):
                one.task, one.metric = task, metric.strip("()[]")


def _are_metrics(found: list[Measured], layout: Layout, config: Config) -> bool:
    """Beside a dataset column, whether the columns are metrics, or else its environments."""
    if len(found) == 1 or any(not one.task or _is_value(one) for one in found[:1]):
        return True
    if any(one.is_chosen for one in found) or all(one.task and one.metric for one in found):
        return False
    if any(_is_value(one) and not words.summary(one.task) for one in found):
        return True
    if any(not one.task and not words.summary(one.column.name) for one in found):
        return True
    tasks = [one for one in found if not words.summary(one.column.name)]
    is_full = all(len(cells.filled(one.column.cells)) == len(one.column.cells) for one in tasks)
    is_numbered = all(re.search(r"\d", one.task) for one in tasks)
    several = len({*layout.keys["dataset"].cells}) > 1
    if several and is_full and not is_numbered and config.by == "auto" and len(tasks) > 1:
        one, other = (each.column for each in tasks[:2])
        raise InputError(
            f"The columns {one.name!r}, with {one.example!r}, and {other.name!r} may be metrics or "
            f"environments. Set {flag('metric', [one.name])} to rank by one, or "
            "--config.by=dataset to average them."
        )
    return False


def _as_metrics(found: list[Measured], config: Config, left_out: dict[str, str]) -> list[Measured]:
    """Where rows name the tasks, each column is a metric. One named value needs no choice."""
    values = [one for one in found if _is_value(one)]
    rest = [one for one in found if not _is_value(one)]
    is_asked = any(words.heading(one.column.name, config.metrics).metric for one in rest)
    is_clear = all(words.summary(o.column.name) in ("least", "most", "median") for o in rest)
    is_clear &= not any("worst" in one.column.name.casefold() for one in rest)
    is_named = any(folded(one.column.name) in _VALUES[:2] for one in values) and not is_asked
    if len(values) == 1 and (is_clear or is_named) and not is_among(values[0].task, config.metrics):
        left_out |= {one.column.name: f"not the {values[0].column.name}" for one in rest}
        return [dataclasses.replace(values[0], task="", metric="")]
    return [dataclasses.replace(o, task="", metric=words.plain(o.column.name)) for o in found]


def _narrowed(
    found: list[Measured], layout: Layout, config: Config, left_out: dict[str, str]
) -> list[Measured]:
    if not config.tasks or "dataset" in layout.keys:
        return found
    kept = [one for one in found if is_among(one.task, config.tasks)]
    if not kept:
        return found
    left_out |= {one.column.name: "not among tasks" for one in found if one not in kept}
    return kept


def _name_tasks(found: list[Measured]) -> None:
    """A column such as `accuracy` names no task, and `Avg acc` beside tasks is their summary."""
    has_tasks = any(one.task for one in found)
    seen: collections.Counter[str] = collections.Counter()
    repeats = collections.Counter(one.column.name for one in found)
    for one in found:
        name = words.plain(one.column.name)
        seen[name] += 1
        if has_tasks and not one.task and words.summary(name):
            rest = words.variant(one.metric).task
            is_shared = any(words.metric_key(o.metric) == words.metric_key(rest) for o in found)
            one.task, one.metric = name, rest * is_shared
        elif not one.task:
            one.task = f"task {seen[name]}" if repeats[one.column.name] > 1 else "result"
        elif repeats[one.column.name] > 1 and words.summary(name):
            one.task = f"{name} {seen[name]}"
    metrics = {one.metric for one in found if not words.summary(one.task)}
    for one in found if len(metrics) == 1 else ():
        one.metric = one.metric or next(iter(metrics))
    if len(found) == 1 and found[0].task == "result":
        found[0].task = words.plain(found[0].column.name) or "result"


def _refuse_other_scales(found: list[Measured], config: Config) -> None:
    """Whatever its name, a column of counts among percentages is no task unless it is listed."""
    tasks = [one for one in found if not words.summary(one.task)]
    numbers = [v[~np.isnan(v)] for v in (cells.values(one.column.cells) for one in tasks)]
    if len(tasks) < 2 or not all(map(len, numbers)) or config.tasks:
        return
    tops, sizes = np.array([v.max() for v in numbers]), np.array([np.median(v) for v in numbers])
    is_whole = np.array([(v == v.round()).all() for v in numbers])
    for i, one in enumerate(tasks):
        rest = np.arange(len(tasks)) != i
        usual = np.median(sizes[rest])
        is_over = tops[i] > 100 and (tops[rest] <= 100).any() and config.unit != "plain"
        is_far = not _SMALL * usual <= sizes[i] <= usual / _SMALL
        if not one.metric and (is_over or (is_whole[i] and is_far and not is_whole[rest].all())):
            raise InputError(
                f"The column {one.column.name!r}, with {one.column.example!r}, is on another scale "
                f"than the rest. {_either(one.column, [o for o in tasks if o is not one])}"
            )
