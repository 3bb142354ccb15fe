"""The study, and the same as one function."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
from etils import epath

from ood_jax.analysis import Report
from ood_jax.errors import InputError
from ood_jax.studies.dro.config import Config
from ood_jax.studies.dro.exports import export, first_record, row_weights
from ood_jax.studies.dro.fitted import FittedModel, fitted_model
from ood_jax.studies.dro.report import report
from ood_jax.studies.dro.trials import plan_of
from ood_jax.studies.shared.study import Plan, Study, launch


def _plan(config: Config) -> Plan:
    made = plan_of(config)
    return Plan([made.trial], made.about, functools.partial(export, config))


STUDY = Study.from_plan(
    "dro",
    "Calibrated DRO on a table with groups, and an audit.",
    Config,
    lambda config: _plan(dataclasses.replace(config)),
    report,
    files=(
        "groups.csv",
        "stops.csv",
        "rounds.csv",
        "audit.csv",
        "sample_weights.csv",
        "model.json",
    ),
)
"""What `ood-jax dro` runs. `STUDY.run(Config(...), workdir)` does the same in Python."""


class Result(NamedTuple):
    """The report over all seeds, and the first seed's models and row weights."""

    report: Report
    model: FittedModel
    sample_weights: pd.DataFrame


def calibrated_dro(
    data: Any,
    label: str,
    groups: str | Sequence[str],
    *,
    workdir: epath.PathLike | None = None,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Fits min_theta max_k C_k(theta) - min C_k on a table's groups, and audits the result.

    The six steps in section 3.4.3 of Słowik, "Out-of-distribution generalisation in machine
    learning", 2022. It is `ood-jax dro`, and `settings` are the other fields of `Config`.

    Args:
        data: A DataFrame, or a table's path.
        label: The column to predict.
        groups: The columns whose combinations are the groups.
        workdir: Where to keep the runs and write the report, if anywhere.
        progress: Whether to show bars on standard error.
        **settings: Such as `model`, `l2`, `calibration` and `test_fraction`.
    """
    config = Config(data=data, label=label, groups=groups, **settings)  # type: ignore[arg-type]
    found = launch(STUDY, config, _plan(config), workdir, progress=progress)
    if (record := first_record(found.results)) is None:
        raise InputError("Every run diverged. Look for extreme values in the table, or raise l2.")
    weights = row_weights(config, record)
    weights = weights.set_axis(data.index) if isinstance(data, pd.DataFrame) else weights
    return Result(found, fitted_model(config, record), weights)
