"""What every study has."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
import pandas as pd
from etils import epath

from ood_jax import sweep
from ood_jax.analysis import Report, write_report
from ood_jax.errors import InputError, require_count
from ood_jax.sweep.workdir import Workdir, write_atomically

_LOGGER = logging.getLogger(__name__)
Kept = TypeVar("Kept")


def option(default: Any, description: str) -> Any:
    """A config field, with its line in `--help`."""
    return dataclasses.field(default=default, metadata={"help": description})


def listed(name: str, value: Any, minimum: int = 1) -> list[Any]:
    """A field that holds one value or several, as a list."""
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if len(values) < minimum:
        raise InputError(f"{name} needs at least one value.")
    return values


def distinct_names(config: Any, *fields: str) -> dict[str, Any]:
    """By field, its names as a tuple of text, without repeats."""
    return {
        name: tuple(dict.fromkeys(map(str, listed(name, getattr(config, name), minimum=0))))
        for name in fields
    }


def settle(config: Any, **values: Any) -> None:
    """For a frozen config's `__post_init__`: gives fields the form in which they are read."""
    for name, value in values.items():
        object.__setattr__(config, name, value)


def require_counts(config: Any, ranges: Mapping[str, tuple[int, int | None]]) -> None:
    """Holds each field's whole numbers to a least and a most. A default of None passes."""
    for name, (least, most) in ranges.items():
        given, default = getattr(config, name), getattr(type(config), name)
        if given is None and default is None:
            continue
        for value in given if isinstance(default, tuple) else [given]:
            require_count(name, value, least, most)


def seed_table(
    seeds: list[int], cells: Iterable[tuple[str, str, str, str, str, np.ndarray]]
) -> pd.DataFrame:
    """seeds.csv, which `rank` reads. A cell is keys and values[seeds]; the main metric leads."""
    rows = [
        (*keys, seed, value)
        for *keys, values in cells
        for seed, value in zip(seeds, np.asarray(values).tolist(), strict=True)
    ]
    columns = ["dataset", "task", "algorithm", "selection", "metric", "seed", "value"]
    return pd.DataFrame(rows, columns=columns)


def evaluation_interval(eval_every: int, steps: int) -> int:
    """An interval as long as the run evaluates at its end alone, so it takes the id of 0."""
    return eval_every if eval_every < steps else 0


class Plan(NamedTuple):
    """What a study's `trials` and `describe` give, where one pass over the data makes both."""

    trials: list[sweep.Trial]
    about: dict[str, Any]


def kept_plan(config: Any, make: Callable[[Any], Kept]) -> Kept:
    """`make(config)`, made once and kept with the config, as its data is."""
    if "_plan" not in vars(config):
        vars(config)["_plan"] = make(config)
    return vars(config)["_plan"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class StudyConfig:
    """The fields that all studies share."""

    seeds: int = option(50, "How many seeds, counting from 0.")
    draws: int = option(20, "Hyperparameter draws; the first is the defaults.")
    steps: int = option(10_000, "Updates per run.")
    eval_every: int = option(10_000, "Steps between evaluations; 0 for the last step only.")
    chunk_size: int | None = option(None, "The most runs to train at once; by default, what fits.")
    memory_gb: float | None = option(None, "The budget per accelerator, or for the host on CPU.")
    checkpoint_seconds: float = option(60.0, "The least time between checkpoints of a long run.")

    def __post_init__(self) -> None:
        for name in ("seeds", "draws", "steps"):
            require_count(name, getattr(self, name))
        require_count("eval_every", self.eval_every, minimum=0)


@dataclasses.dataclass(frozen=True)
class Study:
    """A study: what to run for a config, and what to say of the results.

    `describe` gives what the report needs to know of the data, which it finds in `about["data"]`.
    `export` gives the text of further files by name, and may read the data as a report may not.
    `files` names those, and any other of the study's own that a changed launch must remove.
    """

    name: str
    description: str
    config_type: type[Any]
    trials: Callable[[Any], list[sweep.Trial]]
    report: Callable[[sweep.Results], Report]
    describe: Callable[[Any], dict[str, Any]] | None = None
    export: Callable[[Any, sweep.Results], dict[str, str]] | None = None
    files: tuple[str, ...] = ()

    def run(
        self,
        config: StudyConfig,
        workdir: epath.PathLike | None = None,
        *,
        shard: tuple[int, int] = (0, 1),
        progress: bool = True,
    ) -> Report:
        """Trains the runs that the workdir lacks, and writes the report there."""
        results = sweep.sweep(
            **self._arguments(config),
            workdir=workdir,
            shard=shard,
            checkpoint_seconds=config.checkpoint_seconds,
            progress=progress,
            about=self.about(config),
        )
        report = self.report(results)
        if workdir is None or jax.process_index() != 0:
            return report
        if not Workdir(workdir).describes(results):
            _LOGGER.warning(
                "Another launch has taken over %s, so the report there is its.", workdir
            )
            return report
        write_report(report, workdir)
        # The last shard may have ended meanwhile, and its report must not lose to this one.
        if results.missing and not (latest := Workdir(workdir).catch_up(results)).missing:
            report = self.report(latest)
            write_report(report, workdir)
        for name, text in (self.export(config, report.results) if self.export else {}).items():
            write_atomically(Workdir(workdir).path / name, text)
        return report

    def dry_run(
        self,
        config: StudyConfig,
        workdir: epath.PathLike | None = None,
        *,
        shard: tuple[int, int] = (0, 1),
    ) -> str:
        """Says what `run` would train and compile, and the memory that it would need."""
        return sweep.dry_run(**self._arguments(config), workdir=workdir, shard=shard)

    def about(self, config: Any) -> dict[str, Any]:
        """What a workdir keeps of the config and its data."""
        settings = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
        about = {"study": self.name, "study_files": self.files, "config": settings}
        return about | ({"data": self.describe(config)} if self.describe else {})

    def _arguments(self, config: StudyConfig) -> dict[str, Any]:
        return {
            "experiments": self.trials(config),
            "seeds": config.seeds,
            "chunk_size": config.chunk_size,
            "memory_gb": config.memory_gb,
        }
