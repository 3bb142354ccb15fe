"""What every study has."""

import dataclasses
import functools
import inspect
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
from ood_jax.sweep.outputs import write_outputs
from ood_jax.sweep.workdir import Workdir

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


def for_one_launch(config: Any) -> Any:
    """A copy of a config that has read nothing yet, and keeps what it reads.

    A user's own config keeps nothing, since its files may change before it is run again.
    """
    if "_plans" in vars(config):
        return config
    fresh = object.__new__(type(config))
    kept = (name for name, _ in inspect.getmembers(type(config), _is_cached))
    vars(fresh).update(vars(config), _plans={})
    for name in kept:
        vars(fresh).pop(name, None)
    return fresh


def _is_cached(member: Any) -> bool:
    return isinstance(member, functools.cached_property)


def kept_plan(config: Any, make: Callable[[Any], Kept]) -> Kept:
    """`make(config)`, made once in a launch."""
    config = for_one_launch(config)
    if make not in config._plans:
        config._plans[make] = make(config)
    return config._plans[make]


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
    `files` names those and its own CSV files, so that a folder which already has them is refused.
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
        reuse_stale: bool = False,
    ) -> Report:
        """Trains the runs that the workdir lacks, and writes the report there.

        The data is read anew in every call. The other arguments are those of `sweep.sweep`.
        """
        config = for_one_launch(config)
        results = sweep.sweep(
            **self._arguments(config),
            workdir=workdir,
            shard=shard,
            checkpoint_seconds=config.checkpoint_seconds,
            progress=progress,
            about=self.about(config),
            reuse_stale=reuse_stale,
        )
        report = self.report(results)
        if workdir is None or jax.process_index() != 0:
            return report
        folder = Workdir(workdir)
        if not folder.describes(results):
            _LOGGER.warning(
                "Another launch has taken over %s, or it was removed, so this report is not there.",
                workdir,
            )
            return report
        write_report(report, workdir)
        # The last shard may have ended meanwhile, and its report must not lose to this one.
        if results.missing:
            latest = dataclasses.replace(sweep.load(workdir), effort=results.effort)
            if not latest.missing and latest.trials == results.trials:
                report = self.report(latest)
                write_report(report, workdir)
        if self.export:
            write_outputs(folder.path, self.export(config, report.results))
        return report

    def dry_run(
        self,
        config: StudyConfig,
        workdir: epath.PathLike | None = None,
        *,
        shard: tuple[int, int] = (0, 1),
        reuse_stale: bool = False,
    ) -> str:
        """Says what `run` would train and compile, and the memory that it would need."""
        arguments = self._arguments(for_one_launch(config))
        return sweep.dry_run(**arguments, workdir=workdir, shard=shard, reuse_stale=reuse_stale)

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
