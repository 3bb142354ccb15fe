"""Every source's results in one frame, with the fields of `Result` and where each is from."""

import pathlib
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
from etils import epath

from ood_jax import sweep
from ood_jax.data import read_table
from ood_jax.errors import InputError, some
from ood_jax.studies.rank import domainbed, tables
from ood_jax.studies.rank.config import Config
from ood_jax.studies.rank.names import find
from ood_jax.sweep.workdir import Workdir

# Their value for a whole dataset is the mean of its environments'.
_MEAN_METRICS = ("test_accuracy", "test_mse")


def read_all(config: Config, notes: list[str]) -> pd.DataFrame:
    """The results under one metric and one selection rule of each source."""
    if not config.results:
        raise InputError(
            "Set results to a workdir, a table or a DomainBed folder, as in "
            "--config.results=results/domains-quick. Or try --config=thesis."
        )
    frames: list[pd.DataFrame] = []
    for source in config.results:
        name, source = _named(source)
        where = source if isinstance(source, str) else "the table"
        results, is_ours = _read(source, where, config, notes)
        frame = pd.DataFrame(results, columns=tables.Result._fields)
        if frame.empty:
            raise InputError(f"There is no result in {where}.")
        frame = frame.assign(source=where, is_ours=is_ours, place=len(frames))
        for column in ("selection", "metric"):
            frame = _only(frame, column, getattr(config, column), notes)
        if is_ours:
            frame = frame[(frame["env"] != "all") | ~frame["metric"].isin(_MEAN_METRICS)]
        frames.append(frame.assign(dataset=name) if name else frame)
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
    results = sweep.load(path)
    if results.missing:
        notes.append(f"{path} is incomplete: {results.missing:,} of its runs are missing.")
    if results.stale:
        notes.append(f"{path} has {results.stale:,} stale runs, which other code computed.")
    if not (folder.path / file).exists():
        return manifest["about"], None
    with epath.Path(folder.path / file).open("rb") as stream:
        return manifest["about"], pd.read_csv(stream, dtype=str, keep_default_na=False)


def _named(source: Any) -> tuple[str | None, Any]:
    """The parts of NAME=PATH."""
    if not isinstance(source, str) or "=" not in source or Workdir(source).path.exists():
        return None, source
    name, _, path = source.partition("=")
    return name.strip(), path.strip()


def _read(
    source: Any, where: str, config: Config, notes: list[str]
) -> tuple[list[tables.Result], bool]:
    """The results, and whether they are a workdir's or DomainBed's, and so of a known unit."""
    if not isinstance(source, str):
        frame = source
    elif workdir := workdir_table(source, "seeds.csv", notes):
        if (frame := workdir[1]) is None:
            raise InputError(
                f"{source} has no seeds.csv. The linear, domains, vision, games and continual "
                "studies write one, as does `ood-jax report` for their workdirs."
            )
        return tables.read_results(frame, notes, is_ours=True) if len(frame) else [], True
    elif files := domainbed.find_files(path := pathlib.Path(source).expanduser()):
        return domainbed.read_results(files, config.selection, notes), True
    elif path.is_dir():
        raise InputError(
            f"{path} has neither a workdir's config.json, nor DomainBed's JOB/{domainbed.FILE}."
        )
    elif not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    else:
        frame = read_table(path)
        notes += frame.attrs.get("notes", ())
    try:
        frame = pd.DataFrame(dict(frame)) if isinstance(frame, Mapping) else frame
        return tables.read_results(frame, notes), False
    except ValueError as error:
        raise InputError(f"Cannot rank {where}. {error}") from None


def _only(frame: pd.DataFrame, column: str, wanted: str | None, notes: list[str]) -> pd.DataFrame:
    """The rows with the wanted metric or rule, and those that name none.

    By default it is a workdir's first, and in a table each task's first.
    """
    where, is_ours = frame.iloc[0][["source", "is_ours"]]
    if not (values := [*filter(None, frame[column].unique())]):
        return frame

    def usual(given: Iterable[str]) -> str:
        # Never the oracle, if there is a fair rule.
        return min(given, key=lambda name: (not name, name != "training_domain", name == "oracle"))

    if wanted or is_ours:
        chosen = find(wanted, values, f"{column} of {where}:") if wanted else usual(values)
    else:
        chosen = frame.groupby(["dataset", "env"])[column].transform(usual)
    kept = frame[(frame[column] == chosen) | (frame[column] == "")]
    for names in ("algorithm", "dataset", "env") if wanted or not is_ours else ():
        if lost := sorted({*frame[names]} - {*kept[names], "all"}):
            notes.append(f"Left out {some(lost)}, which {where} has under another {column} only.")
    return kept
