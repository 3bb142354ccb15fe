"""The rank study's settings."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import pandas as pd

from ood_jax.errors import InputError, choose
from ood_jax.studies.common import listed, option, settle
from ood_jax.studies.values import convert

BY_ACCURACY = "_by_accuracy"
_CHOICES = {
    "by": ("auto", "environment", "dataset"),
    "unit": ("auto", "percent", "plain"),
    "weight": tuple(
        name + end
        for end in ("", BY_ACCURACY)
        for name in ("difficulty_ratio", "mean_gap", "excess_gap")
    ),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The rank study's settings.

    In Python, a table may also be a DataFrame or a dict of columns, and `difficulty` a dict from
    each task to its difficulty.
    """

    results: Any = option(None, "Workdirs, tables or DomainBed folders; NAME=PATH names a dataset.")
    difficulty: Any = option(None, "Difficulty workdirs, or a table of task,difficulty.")
    weight: str = option("difficulty_ratio", "Of such a workdir: that, mean_gap or excess_gap.")
    by: str = option("auto", "A task is an environment, or a dataset if there are several.")
    algorithms: tuple[str, ...] = option((), "Those to rank; by default, all.")
    tasks: tuple[str, ...] = option((), "Those to rank on; by default, all.")
    baseline: str = option("erm", "The algorithm that the score compares with.")
    metric: str | None = option(None, "A workdir's metric; by default, its main one.")
    selection: str | None = option(None, "The selection rule; by default, training_domain.")
    lower_is_better: bool | None = option(
        None, "By default, for a metric named error, mse or loss."
    )
    unit: str = option("auto", "auto refuses a mix of fractions and percentages; percent; plain.")

    def __post_init__(self) -> None:
        settled: dict[str, Any] = {
            name: choose(getattr(self, name), choices, name) for name, choices in _CHOICES.items()
        }
        for name in ("algorithms", "tasks"):
            settled[name] = tuple(map(str, listed(name, getattr(self, name), minimum=0)))
        for name in ("results", "difficulty"):
            settled[name] = _sources(name, getattr(self, name))
        settle(self, **settled)


def _sources(name: str, given: Any) -> tuple[Any, ...]:
    """Paths as text, and tables as they are."""
    given = given.to_dict() if type(given).__name__ == "ConfigDict" else given
    if given is None or (isinstance(given, str) and given.strip().casefold() in ("", "none")):
        return ()
    if isinstance(given, str) and not os.path.exists(given):
        return convert(name, given, tuple[str, ...])
    if isinstance(given, str | os.PathLike):
        return (os.fspath(given),)
    if isinstance(given, Mapping | pd.DataFrame):
        return (given,)
    if not isinstance(given, list | tuple):
        raise InputError(f"{name} must be paths or tables, not {given!r:.60}.")
    return tuple(source for item in given for source in _sources(name, item))
