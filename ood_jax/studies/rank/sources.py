"""Every source's results in one frame, with the fields of `Result` and where each is from."""

import pathlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from etils import epath

from ood_jax import sweep
from ood_jax.data.tables import read_cells
from ood_jax.data.tables.read import WORKBOOKS
from ood_jax.errors import InputError, some, unknown
from ood_jax.studies.rank import domainbed, dro, metrics, tables, words
from ood_jax.studies.rank.config import Config
from ood_jax.studies.rank.names import folded
from ood_jax.studies.rank.summaries import without_summaries
from ood_jax.sweep.workdir import Workdir

# Their value for a whole dataset is the mean of its environments'.
_MEAN_METRICS = ("test_accuracy", "test_mse")
_SEEDS = ["dataset", "task", "algorithm", "selection", "metric", "seed", "value"]
_NAMES = ("algorithm", "dataset", "env")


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
    seen: set[str] = set()
    for place, given in enumerate(config.results):
        name, source = _named(given)
        frame = _read(source, config, seen, notes).assign(place=place)
        frames.append(frame.assign(dataset=name) if name else frame)
    for name in (*config.ignore, *config.given_roles):
        if folded(name) not in map(folded, seen):
            raise unknown(name, sorted(seen), "column, method or task")
    return pd.concat(frames, ignore_index=True)


def workdir_table(
    path: str, file: str, notes: list[str]
) -> tuple[dict, pd.DataFrame | None] | None:
    """What a workdir says of itself, and one of its tables if it has it. None for another path."""
    folder = Workdir(path)
    if not folder.path.is_dir() or (manifest := folder.read_manifest()) is None:
        return None
    if not (folder.path / "summary.csv").exists():
        raise InputError(f"{path} has no report yet. Make one with `ood-jax report {path}`.")
    if missing := sweep.load(path).missing:
        notes.append(f"{path} is incomplete: {missing:,} of its runs are missing.")
    if not (folder.path / file).exists():
        return manifest.about, None
    with epath.Path(folder.path / file).open("rb") as stream:
        return manifest.about, pd.read_csv(stream, dtype=str, keep_default_na=False)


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


def _read(source: Any, config: Config, seen: set[str], notes: list[str]) -> pd.DataFrame:
    """One source's results. `seen` gets the names that `ignore` and `roles` may mean."""
    where, title = source if isinstance(source, str) else "the table", ""
    if not isinstance(source, str):
        table = source
    elif (results := _read_folder(source, config, notes)) is not None:
        return _of_runs(results, where, config, seen, notes)
    else:
        path = pathlib.Path(source).expanduser()
        if path.name == "summary.csv" and Workdir(path.parent).read_manifest():
            raise InputError(f"{where} is a workdir's summary. Give its folder, {path.parent}.")
        table = read_cells(path, config.sheet if _is_workbook(source) else None)
        if path.name == "seeds.csv" and {*_SEEDS} <= {*table.columns}:
            return _of_runs(tables.read_seeds(table), where, config, seen, notes)
        notes += [note for note in table.attrs.get("notes", ()) if "without a name" not in note]
        above = [" ".join(filter(None, row)) for row in table.attrs.get("titles", ())]
        sheet = config.sheet if _is_workbook(source) else None
        title = "; ".join(filter(None, [path.name, sheet, *above]))
    try:
        table = pd.DataFrame(dict(table)) if isinstance(table, Mapping) else table
        reading = tables.read_results(table, config, seen)
    except ValueError as error:
        raise InputError(f"Cannot rank {where}. {error}") from None
    every = _frame(reading.results, where)
    # In errors.csv with the columns top1 and top1_err, the name speaks of the second.
    names = " ".join({*every["column"], *every["metric"], *reading.left_out})
    shared = words.metric_key(title) & words.metric_key(names)
    has_errors = any(words.is_plain_error(word) for word in shared)
    is_wide = not reading.keys.keys() & {"task", "dataset", "metric"}
    every = every.assign(is_ours=False, title="" if has_errors else title, is_wide=is_wide)
    seen.update(filter(None, np.unique(every[[*_NAMES]])))
    frame = metrics.one_metric(metrics.one_rule(every, config.selection, notes), config, notes)
    frame = without_summaries(frame, config, notes)
    if is_wide and {*frame["env"]} == {"result"}:
        frame = frame.assign(env=frame["column"].map(words.plain))
    notes.append(_account(where, reading, every, frame))
    return frame


def _read_folder(source: str, config: Config, notes: list[str]) -> list[tables.Result] | None:
    """The results of a workdir or of DomainBed. None for a table's path."""
    if workdir := workdir_table(source, "seeds.csv", notes):
        about, seeds = workdir
        if about.get("study") == "dro" and (seeds is None or seeds.empty):
            summary = (workdir_table(source, "summary.csv", notes) or workdir)[1]
            return [] if summary is None else dro.read_results(about, summary, config)
        if seeds is None:
            raise InputError(
                f"{source} has no seeds.csv. The linear, domains, dro, vision, games and continual "
                "studies write one, as does `ood-jax report` for their workdirs."
            )
        return tables.read_seeds(seeds)
    if files := domainbed.find_files(path := pathlib.Path(source).expanduser()):
        return domainbed.read_results(files, config.selection, notes)
    if path.is_dir():
        raise InputError(
            f"{path} has neither a workdir's config.json, nor DomainBed's JOB/{domainbed.FILE}."
        )
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    return None


def _frame(results: list[tables.Result], where: str) -> pd.DataFrame:
    if not results:
        raise InputError(f"There is no result in {where}.")
    return pd.DataFrame(results, columns=tables.Result._fields).assign(source=where)


def _of_runs(
    results: list[tables.Result], where: str, config: Config, seen: set[str], notes: list[str]
) -> pd.DataFrame:
    """The results of a workdir or of DomainBed, whose metrics and units are known."""
    frame = _frame(results, where).assign(is_ours=True, title="", is_wide=False)
    seen.update(filter(None, np.unique(frame[[*_NAMES]])))
    frame = frame[~frame[[*_NAMES]].map(folded).isin([*map(folded, config.ignore)]).any(axis=1)]
    if frame.empty:
        raise InputError(f"ignore leaves no result in {where}.")
    frame = metrics.one_metric(metrics.one_rule(frame, config.selection, notes), config, notes)
    return frame[(frame["env"] != tables.WHOLE) | ~frame["metric"].isin(_MEAN_METRICS)]


def _account(where: str, reading: tables.Reading, every: pd.DataFrame, used: pd.DataFrame) -> str:
    """Which columns were used, and as what."""
    parts = [f"{role} from {name}" for role, name in reading.keys.items()]
    for role, column in (("results", "column"), ("error bars", "bars")):
        if names := [*filter(None, used[column].unique())]:
            parts.append(f"{role} from {some(names, 40)}")
    unused = dict.fromkeys(every["column"][~every["column"].isin(used["column"])], "not ranked on")
    left_out = [f"{name} ({why})" for name, why in (reading.left_out | unused).items()]
    ending = f" Left out: {some(left_out, 40)}." if left_out else ""
    return f"Columns of {where}: {'; '.join(parts)}.{ending}"
