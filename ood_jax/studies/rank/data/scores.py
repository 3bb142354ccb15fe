"""From the sources' results to a full table of algorithms by tasks, in one unit."""

import numpy as np
import pandas as pd

from ood_jax.errors import InputError, some
from ood_jax.studies.rank.config import Config
from ood_jax.studies.rank.data import metrics, words
from ood_jax.studies.rank.data.words import find, flag, folded

MAX_CELLS = 10_000


def load(frame: pd.DataFrame, config: Config, notes: list[str]) -> tuple[pd.DataFrame, bool]:
    """A value and its error bar by task, algorithm and seed, and whether lower values are better.

    Refuses a missing cell, a repeated one, and a mix of units or of directions.
    """
    for column in ("algorithm", "dataset", "env"):
        frame[column] = _spelt_alike(frame[column])
    frame = _chosen(frame, "algorithm", config.algorithms)
    frame = _with_tasks(frame, config.by, notes)
    _refuse_repeats(frame, ["dataset", "env"])
    frame = _chosen(frame.assign(task=_spelt_alike(frame["task"])), "task", config.tasks)
    if fault := next(filter(None, frame["fault"]), None):
        raise InputError(fault)
    metrics.require_one_metric(frame, config, notes)
    lower_is_better = metrics.is_lower_better(frame, config, notes)
    if len(early := frame[~frame["in_warm_up"].isin(["", "0"])]):
        notes.append(
            f"Some results of {some(early['algorithm'].unique(), 12)} are from checkpoints in the "
            "method's warm-up, where it had not yet begun to act."
        )
    frame = _dataset_means(_in_one_unit(frame, config.unit, notes))
    _refuse_repeats(frame, ["task"])
    algorithms, tasks = [*dict.fromkeys(frame["algorithm"])], [*dict.fromkeys(frame["task"])]
    if len(algorithms) < 2 and (config.algorithms or not frame["is_ours"].all()):
        raise InputError(f"A ranking needs two algorithms, and there is only {algorithms[0]}.")
    if len(algorithms) * len(tasks) > MAX_CELLS:
        raise InputError(
            f"{len(algorithms):,} algorithms on {len(tasks):,} tasks are over the limit of "
            f"{MAX_CELLS:,} cells."
        )
    present = frame.dropna(subset="value")
    filled = set(zip(present["algorithm"], present["task"], strict=True))
    if empty := [f"{a} on {t}" for a in algorithms for t in tasks if (a, t) not in filled]:
        raise InputError(
            f"There is no result for {some(empty)}. Rankings need every cell, so leave out that "
            "method or task with --config.ignore."
        )
    return frame, lower_is_better


def _spelt_alike(names: pd.Series) -> pd.Series:
    first: dict[str, str] = {}
    return names.map({name: first.setdefault(folded(name), name) for name in names.unique()})


def _chosen(frame: pd.DataFrame, column: str, wanted: tuple[str, ...]) -> pd.DataFrame:
    names = [find(name, [*dict.fromkeys(frame[column])], column) for name in wanted]
    return frame[frame[column].isin(names)] if names else frame


def _refuse_repeats(frame: pd.DataFrame, task: list[str]) -> None:
    keys = [*task, "algorithm", "seed"]
    if len(repeated := frame[frame.duplicated(keys, keep=False)]):
        first = repeated.iloc[0]
        sources = repeated[(repeated[keys] == first[keys]).all(axis=1)]["source"].unique()
        fix = "Give each row a seed, in a column of that name, or use --config.ignore"
        if len(sources) > 1:
            fix = "If they are different tasks, name them, as in NAME=PATH"
        raise InputError(
            f"{first['algorithm']} has two results on {' '.join(first[task]).strip()}, in "
            f"{' and '.join(sources[:2])}. {fix}."
        )


def _with_tasks(frame: pd.DataFrame, by: str, notes: list[str]) -> pd.DataFrame:
    """The rows that count, with their task. A table's columns are always tasks."""
    is_named = frame["dataset"] != ""
    datasets = frame["dataset"][is_named].nunique()
    is_whole = is_named & (frame["env"] == "")

    def has(rows: pd.Series) -> pd.Series:
        return rows.groupby([frame["dataset"], frame["source"]]).transform("any")

    columns = {*map(folded, frame["env"][~is_named].unique())}
    is_a_column = bool(columns & {*map(folded, frame["dataset"].unique())})
    if by == "dataset" or (by == "auto" and (datasets > 1 or is_a_column)):
        _require_same_environments(frame[is_named & ~is_whole])
        if datasets:
            notes.append("A task is a dataset, and its result is over all its test environments.")
        tasks = frame["dataset"].where(is_named, frame["env"])
        return frame.assign(task=tasks)[is_whole | ~has(is_whole)]
    tasks = frame["env"].where(~is_named | (datasets == 1), frame["dataset"] + "/" + frame["env"])
    return frame.assign(task=tasks.where(~is_whole, frame["dataset"]))[~is_whole | ~has(~is_whole)]


def _require_same_environments(frame: pd.DataFrame) -> None:
    for dataset, rows in frame.groupby("dataset"):
        for algorithm, envs in rows.groupby("algorithm")["env"]:
            if absent := sorted({*rows["env"]} - {*envs}):
                raise InputError(
                    f"There is no result for {algorithm} on {dataset}'s {some(absent)}, which "
                    "others have. Fill it, narrow algorithms, or set by=environment and tasks."
                )


def _dataset_means(frame: pd.DataFrame) -> pd.DataFrame:
    """Each seed's mean over a task's environments, or NaN if it lacks one of them."""
    parts = frame["env"].where(frame["env"] != "")
    needed = parts.groupby([frame["task"], frame["dataset"]]).transform("nunique")
    frame = frame.assign(needed=needed.where(parts.notna(), 1))
    groups = frame.groupby(["task", "dataset", "algorithm", "seed"], sort=False)
    means = groups.agg(
        value=("value", "mean"),
        found=("value", "count"),
        needed=("needed", "max"),
        error=("error", "first"),
        source=("source", "first"),
        is_ours=("is_ours", "all"),
    ).reset_index()
    means["value"] = means["value"].where(means["found"] == means["needed"])
    # The bars of several environments do not give that of their mean.
    return means.assign(error=means["error"].where(means["needed"] == 1))


def _in_one_unit(frame: pd.DataFrame, unit: str, notes: list[str]) -> pd.DataFrame:
    values = frame["value"]
    # A loss, and a workdir's errors, such as squared ones, have no such unit.
    is_checked = ~frame["is_ours"] | frame["metric"].str.contains("accuracy")
    is_checked &= ~frame["metric"].map(words.is_unbounded).astype(bool)
    is_large = (values > 1) | frame["is_percent"]
    if unit in ("percent", "mixed"):
        if unit == "percent":
            is_large = is_large.groupby(frame["place"]).transform("any")
        if (is_fraction := is_checked & ~is_large).any():
            which = "the values up to 1 in " if unit == "mixed" else ""
            sources = some(frame["source"][is_fraction].unique())
            notes.append(f"Took as fractions: {which}{sources}.")
        scale = np.where(is_fraction, 100, 1)
        return frame.assign(value=scale * values, error=scale * frame["error"])
    large, small = frame[is_checked & is_large], frame[is_checked & ~is_large & (values > 0)]
    if unit == "plain" or large.empty or small.empty:
        return frame
    high, low = large["value"], small["value"]
    # Errors of 0.9 and 1.1 are too close to be a fraction and a percentage.
    if large["is_percent"].any() or high.min() > 3 * low.max() or high.max() > 20 * low.min():
        one, other = (
            f"{row['value']:g} for {row['algorithm']} on {row['task']}"
            for row in (large.iloc[0], small.iloc[0])
        )
        odd = min(large, small, key=len)["column"].unique()
        fix = f" If {odd[0]} is no task, set {flag('ignore', odd)}."
        raise InputError(
            f"Percentages seem mixed with fractions: {one}, and {other}. Set --config.unit=mixed "
            "if every value up to 1 is a fraction, unit=percent if a source with any value above 1 "
            "has only percentages, or unit=plain if they are neither."
            + (fix if len(odd) == 1 and odd[0] else "")
        )
    return frame
