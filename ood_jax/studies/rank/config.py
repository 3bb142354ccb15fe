"""The rank study's settings."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import pandas as pd

from ood_jax.errors import InputError, choose
from ood_jax.studies.shared.config import listed, option, settle
from ood_jax.studies.shared.values import convert

BY_ACCURACY = "_by_accuracy"
ROLES = ("algorithm", "task", "dataset", "seed", "selection", "metric")
_CHOICES = {
    "by": ("auto", "environment", "dataset"),
    "unit": ("auto", "percent", "mixed", "plain"),
    "comma": ("auto", "decimal", "thousands"),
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
    metric: str | None = option(None, "The metric to rank by; by default, a workdir's main one.")
    selection: str | None = option(None, "The selection rule; by default, training_domain.")
    lower_is_better: bool | None = option(None, "Asked for if a name suggests an error or a loss.")
    unit: str = option("auto", "auto refuses fractions among percentages; percent; mixed; plain.")
    sheet: str | None = option(None, "The sheet of a workbook of results.")
    ignore: tuple[str, ...] = option((), "Columns, methods and tasks to leave out.")
    roles: tuple[str, ...] = option((), "Of columns with unusual names, as in Site=task.")
    comma: str = option("auto", "What the comma in 72,601 is: decimal or thousands.")

    def __post_init__(self) -> None:
        settled: dict[str, Any] = {
            name: choose(getattr(self, name), choices, name) for name, choices in _CHOICES.items()
        }
        for name in ("algorithms", "tasks", "ignore", "roles"):
            settled[name] = tuple(map(str, listed(name, getattr(self, name), minimum=0)))
        for name in ("results", "difficulty"):
            settled[name] = _sources(name, getattr(self, name))
        settle(self, **settled)
        _ = self.given_roles  # Refuses a bad one.

    @property
    def metrics(self) -> tuple[str, ...]:
        """`metric` as a list. Each task takes the first of them that it has."""
        return convert("metric", self.metric, tuple[str, ...]) if self.metric else ()

    @property
    def given_roles(self) -> dict[str, str]:
        """`roles` by column."""
        pairs = [item.rpartition("=") for item in self.roles]
        if not all(sign for _, sign, _ in pairs):
            raise InputError(f"roles must be as in Site=task, not {','.join(self.roles)!r}.")
        return {name.strip(): choose(role, ROLES, "role") for name, _, role in pairs}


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
