"""Every source's results in one long frame, with a row for each number."""

import math
import pathlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ood_jax import sweep
from ood_jax.data.tables.read import WORKBOOKS, read_cells
from ood_jax.errors import InputError, some, unknown
from ood_jax.studies.rank.config import Config
from ood_jax.studies.rank.data import columns, domainbed, metrics, words
from ood_jax.studies.rank.data.layout import Layout, text
from ood_jax.studies.rank.data.summaries import without_summaries
from ood_jax.sweep.workdir import Workdir

# The frame's columns beside `algorithm`, `value`, `source` and its `place` among the sources.
_DEFAULTS = {
    "dataset": "",  # If a table names none, its tasks may be datasets or environments.
    "env": "",  # A result on a whole dataset has none.
    "seed": "",
    "metric": "",
    "selection": "",
    "error": math.nan,
    "is_percent": False,
    "column": "",  # The header above it in a user's table.
    "title": "",  # That table's file name and titles.
    "fault": "",  # Why its cell cannot be read, which matters only if the result is used.
    "is_ours": False,  # Whether it is from a workdir or DomainBed, whose metrics are known.
    "is_declared": True,  # Whether its metric is a cell of a metric column, or ours.
    "in_warm_up": "0",
    "better": "",  # For a metric that a domains config added: higher, lower or unknown.
}
_SEEDS = {"dataset", "task", "algorithm", "selection", "metric", "seed", "value"}
_NAMES = ["algorithm", "dataset", "env"]
# Their value for a whole dataset is the mean of its environments', as is that of an added metric.
_MEAN_METRICS = ("test_accuracy", "test_mse")


def read_all(config: Config, notes: list[str]) -> pd.DataFrame:
    """The results under one metric and one selection rule of each source."""
    if not config.results:
        raise InputError(
            "Set results to a workdir, a table or a DomainBed folder, as in "
            "--config.results=results/domains-quick. Or try --config=thesis."
        )
    if config.sheet and not any(map(_is_workbook, config.results)):
        raise InputError(f"sheet={config.sheet} needs a workbook among the results.")
    frames: list[pd.DataFrame] = []
    seen: set[str] = set()  # The names that `ignore` and `roles` may mean.
    for place, (name, source) in enumerate(map(_named, config.results)):
        if (runs := _read_runs(source, config, notes)) is not None:
            frame = _of_runs(runs, source, config, seen, notes)
        else:
            frame = _of_table(source, config, seen, notes)
        frames.append(frame.assign(place=place, dataset=name or frame["dataset"]))
    for name in (*config.ignore, *config.given_roles):
        if not words.is_among(name, seen):
            raise unknown(name, sorted(seen - {""}), "column, method or task")
    return pd.concat(frames, ignore_index=True)


def workdir_about(path: str, notes: list[str]) -> dict[str, Any] | None:
    """What a workdir says of itself. None for another path."""
    folder = Workdir(path)
    if not folder.path.is_dir() or (manifest := folder.read_manifest()) is None:
        return None
    if not (folder.path / "summary.csv").exists():
        raise InputError(f"{path} has no report yet. Make one with `ood-jax report {path}`.")
    if missing := sweep.load(path).missing:
        notes.append(f"{path} is incomplete: {missing:,} of its runs are missing.")
    return manifest.about


def workdir_table(path: str, file: str) -> pd.DataFrame:
    """One of a workdir's CSV files as text, which is empty if it has no such file."""
    if not (found := Workdir(path).path / file).exists():
        return pd.DataFrame()
    with found.open("rb") as stream:
        return pd.read_csv(stream, dtype=str, keep_default_na=False).map(text)


def stale_runs(config: Config) -> int:
    """How many of the runs in the config's workdirs were accepted from other code."""
    sources = (_named(given)[1] for given in (*config.results, *config.difficulty))
    folders = (Workdir(source) for source in sources if isinstance(source, str))
    accepting = (f for f in folders if f.path.is_dir() and (m := f.read_manifest()) and m.accepted)
    return sum(sweep.load(folder.path).stale for folder in accepting)


def _is_workbook(source: Any) -> bool:
    return isinstance(source, str) and source.lower().endswith(WORKBOOKS)


def _named(source: Any) -> tuple[str | None, Any]:
    """The parts of NAME=PATH."""
    if not isinstance(source, str) or "=" not in source or Workdir(source).path.exists():
        return None, source
    name, _, path = source.partition("=")
    return name.strip(), path.strip()


def _read_runs(source: Any, config: Config, notes: list[str]) -> pd.DataFrame | None:
    """A workdir's or DomainBed's results, with the columns of seeds.csv. None for a table."""
    if not isinstance(source, str):
        return None
    if (about := workdir_about(source, notes)) is not None:
        seeds = workdir_table(source, "seeds.csv")
        if about.get("study") == "dro" and seeds.empty:
            return _dro_summary(source, about["config"]["data"], config)
        if seeds.columns.empty:
            raise InputError(
                f"{source} has no seeds.csv. The linear, domains, dro, vision, games and continual "
                "studies write one, as does `ood-jax report` for their workdirs."
            )
        return seeds
    if files := domainbed.find_files(path := pathlib.Path(source).expanduser()):
        return domainbed.read_results(files, config.selection, notes)
    if path.is_dir():
        raise InputError(f"{path} has neither a workdir's config.json, nor JOB/{domainbed.FILE}.")
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if path.name == "summary.csv" and Workdir(path.parent).read_manifest():
        raise InputError(f"{source} is a workdir's summary. Give its folder, {path.parent}.")
    if path.name == "seeds.csv" and {*(seeds := read_cells(path)).columns} >= _SEEDS:
        return seeds.map(text)
    return None


def _dro_summary(source: str, data: Any, config: Config) -> pd.DataFrame:
    """For a dro workdir without seeds.csv. The worst group's held-out accuracy, or risk, leads."""
    name = pathlib.PureWindowsPath(data).name.partition(".")[0] if isinstance(data, str) else ""
    overall, rows = {"worst": "worst_group", "all": "pooled"}, []
    for row in workdir_table(source, "summary.csv").itertuples():
        task, metric, seeds = row.group, row.metric, int(row.n)
        if task in overall:
            task, metric = "all", metric.replace("_", f"_{overall[task]}_", 1)
        # The summary's deviation has ddof 1, and DomainBed's standard error has ddof 0.
        error = float(row.std or "nan") * math.sqrt(seeds - 1) / seeds
        rows.append((metric, name or "data", task, row.method, row.mean, error))
    main = {"test_worst_group_accuracy": 0, "test_worst_group_risk": 1}
    if rows and not config.metrics and not any(row[0] in main for row in rows):
        raise InputError(
            "That dro workdir held no rows out. To rank on its training rows, set "
            "--config.metric=train_risk."
        )
    rows.sort(key=lambda row: main.get(row[0], 2))
    return pd.DataFrame(rows, columns=["metric", "dataset", "task", "algorithm", "value", "error"])


def _completed(frame: pd.DataFrame, where: str, seen: set[str]) -> pd.DataFrame:
    if frame.empty:
        raise InputError(f"There is no result in {where}.")
    frame = frame.assign(source=where, **{k: v for k, v in _DEFAULTS.items() if k not in frame})
    seen.update(np.unique(frame[_NAMES]))
    return frame


def _of_runs(
    runs: pd.DataFrame, where: str, config: Config, seen: set[str], notes: list[str]
) -> pd.DataFrame:
    values = [math.nan if value == "" else float(value) for value in runs["value"]]
    runs = runs.assign(env=runs["task"].replace("all", ""), value=values, is_ours=True)
    frame = _completed(runs, where, seen)
    frame = frame[~frame[_NAMES].map(words.is_among, names=config.ignore).any(axis=1)]
    if frame.empty:
        raise InputError(f"ignore leaves no result in {where}.")
    frame = metrics.narrowed(frame, config, notes)
    has_none = frame["value"].isna().groupby(frame["env"]).transform("all")
    if (is_undefined := has_none & (frame["better"] != "") & ~has_none.all()).any():
        envs = some(frame["env"][is_undefined].unique())
        notes.append(f"Left out {envs}, where no method of {where} has a value of the metric.")
        frame = frame[~is_undefined]
    is_mean = frame["metric"].isin(_MEAN_METRICS) | (frame["better"] != "")
    return frame[(frame["env"] != "") | ~is_mean]


def _of_table(source: Any, config: Config, seen: set[str], notes: list[str]) -> pd.DataFrame:
    where, title = "the table", ""
    if isinstance(source, str):
        where, sheet = source, config.sheet if _is_workbook(source) else None
        source = read_cells(where, sheet)
        notes += [note for note in source.attrs.get("notes", ()) if "without a name" not in note]
        above = [" ".join(filter(None, row)) for row in source.attrs.get("titles", ())]
        title = "; ".join(filter(None, [pathlib.Path(where).name, sheet, *above]))
    try:
        table = Layout(
            pd.DataFrame(dict(source)) if isinstance(source, Mapping) else source, config
        )
        results = columns.read_results(table)
    except ValueError as error:
        raise InputError(f"Cannot rank {where}. {error}") from None
    seen |= table.seen
    every = _completed(results, where, seen)
    # In errors.csv with the columns top1 and top1_err, the name speaks of the second.
    names = " ".join({*every["column"], *every["metric"], *table.left_out})
    if not any(map(words.is_plain_error, words.metric_key(title) & words.metric_key(names))):
        every["title"] = title
    every["is_wide"] = is_wide = not table.keys.keys() & {"task", "dataset", "metric"}
    frame = without_summaries(metrics.narrowed(every, config, notes), config, notes)
    if is_wide and {*frame["env"]} == {"result"}:
        frame = frame.assign(env=frame["column"].map(words.plain))
    parts = [f"{role} from {key.name}" for role, key in table.keys.items()]
    for role, column in (("results", "column"), ("error bars", "bars")):
        if headers := [*filter(None, frame[column].unique())]:
            parts.append(f"{role} from {some(headers, 40)}")
    unused = dict.fromkeys(every["column"][~every["column"].isin(frame["column"])], "not ranked on")
    left_out = [f"{name} ({why})" for name, why in (table.left_out | unused).items()]
    ending = f" Left out: {some(left_out, 40)}." if left_out else ""
    notes.append(f"Columns of {where}: {'; '.join(parts)}.{ending}")
    return frame
