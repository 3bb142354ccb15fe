"""Whether a config's metrics suit its data, and what of them enters a run's id."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ood_jax.analysis import METRICS, Metric
from ood_jax.analysis.metrics import built_in, metric, own
from ood_jax.data import Dataset
from ood_jax.data.clusters import clusters_of
from ood_jax.data.splits import TRAIN, VALIDATION
from ood_jax.digests import source_digest
from ood_jax.errors import InputError, choose
from ood_jax.studies.domains.config import LEAVE_ONE_OUT, OFFICIAL, Config
from ood_jax.studies.domains.config.baselines import Baseline
from ood_jax.studies.domains.config.methods import Method
from ood_jax.studies.domains.config.metrics import resolve_metrics
from ood_jax.studies.domains.data import Groups
from ood_jax.studies.domains.experiment import measures, overlap
from ood_jax.studies.domains.experiment.measures import BY_ENV, Measures
from ood_jax.studies.domains.experiment.overlap import Overlap
from ood_jax.studies.domains.experiment.scored import Scored
from ood_jax.studies.domains.trials.held_out import Test
from ood_jax.studies.shared import predictions
from ood_jax.studies.shared.fingerprints import fingerprint
from ood_jax.studies.shared.loading import name_of
from ood_jax.sweep.identity import Describer, digest

_TRIAL_ROWS = 5000


class Measuring(NamedTuple):
    """A config's metrics, checked.

    Attributes:
        measures: What computes them.
        select_by: The name of the one that selects, if it is not the main one.
        version: JSON that changes whenever their values might.
        notes: For the report.
        overlap: What records them in place of `measures`, if the groups overlap.
    """

    measures: Measures
    select_by: str | None
    version: dict[str, Any]
    notes: list[str]
    overlap: Overlap | None


def measuring(config: Config, dataset: Dataset, groups: Groups, tests: list[Test]) -> Measuring:
    """Tries the metrics on made-up outputs, so that an unfit one fails before training."""
    main = METRICS["accuracy" if dataset.class_names else "mse"]
    named, selecting = resolve_metrics(config.metrics, config.select_by)
    for one in named:
        _require_suitable(one, main, dataset)
    others = [one for one in named if one.name != main.name]
    found = Measures(main, others, groups.is_small, clusters_of(dataset))
    select_by = selecting.name if selecting and selecting.name != main.name else None
    modules = measures, predictions, metric, built_in, own
    version: dict[str, Any] = {"measures": source_digest(*(m.__name__ for m in modules))}
    overlapping = None
    if groups.overlapping:
        _require_members(config, dataset, groups.overlapping, tests)
        members, classes = groups.overlapping.of_row, len(dataset.class_names or ())
        named_by = digest(Describer()([members]))[:8]
        overlapping = Overlap(members, classes, len(dataset.env_names), others, named_by)
        version["overlap"] = [named_by, source_digest(overlap.__name__)]
    if not found.metrics:
        return Measuring(found, None, version, [], overlapping)

    version["metrics"] = codes = {one.name: _code(one) for one in found.metrics}
    tried = found.of(_made_up(dataset, groups))
    for one in found.metrics:
        values = tried[BY_ENV.format(one.name)][VALIDATION]
        if codes[one.name]:  # Its values show what its code does not, such as a file that it reads.
            codes[one.name].append(" ".join(f"{value:.6g}" for value in values))
        if one.compares_groups:
            version["small_groups"] = np.flatnonzero(groups.is_small).tolist()
            if np.isnan(values).all():
                raise InputError(
                    f"{one.name} compares groups within an environment, and none has two groups "
                    "of at least min_rows rows."
                )
        if one.name == select_by:
            _require_defined(one.name, ~np.isnan(values), config, tests)
    names, notes = dataset.class_names or (), []
    if len(names) == 2 and any(n == "auprc" or code for n, code in codes.items()):
        notes.append(f"The positive class is {names[1]}.")
    return Measuring(found, select_by, version, notes, overlapping)


def baseline_of(config: Config, methods: Sequence[Method | Baseline]) -> str:
    """The method that the others are compared with. The default need not be among them."""
    if config.baseline is None:
        return "erm"
    names = [name for method in methods for name in (method.variant.algorithm, method.name)]
    return choose(name_of(config.baseline, ""), dict.fromkeys(names), "baseline")


def _code(one: Metric) -> list[Any]:
    return [digest(fingerprint(one.function)), one.reads] if isinstance(one, own.OwnMetric) else []


def _require_suitable(one: Metric, main: Metric, dataset: Dataset) -> None:
    if one.task not in (None, main.task):
        fitting = ", ".join(name for name, other in METRICS.items() if other.task == main.task)
        raise InputError(
            f"{one.name} is a metric for {one.task}, and this task is {main.task}. Those for "
            f"{main.task} are {fitting}."
        )
    if not one.compares_groups:
        return
    fix = "Set groups to the columns to compare, such as sex, without the label."
    if dataset.memberships is not None:
        raise InputError(
            f"{one.name} compares groups that share no row, and overlapping_groups may share some. "
            "Leave it out, or name one of their columns in groups instead."
        )
    if dataset.group is None:
        raise InputError(f"{one.name} compares groups, and the data has none. {fix}")
    if dataset.class_names and pd.Series(dataset.y).groupby(dataset.group).nunique().max() < 2:
        raise InputError(f"{one.name} compares groups, and here each has one class. {fix}")


def _require_members(config: Config, dataset: Dataset, groups: Groups, tests: list[Test]) -> None:
    """A rule that reads overlapping groups could choose nothing if no validation row is in one."""
    if not (rules := {"worst_group", OFFICIAL} & {*config.selection}):
        return
    rows, columns = np.nonzero(groups.of_row)
    group = columns * len(dataset.class_names) + dataset.y[rows] if dataset.class_names else columns
    counts = np.zeros(len(dataset.y), bool)
    counts[rows[~groups.is_small[dataset.env[rows], group]]] = True
    split = np.zeros_like(dataset.env) if dataset.split is None else dataset.split
    for test in tests:
        is_read = np.isin(dataset.env, test.validated)
        part = VALIDATION if (split[is_read] == VALIDATION).any() else TRAIN
        if not counts[is_read & (split == part)].any():
            raise InputError(
                f"The {min(rules)} rule needs validation rows in an overlapping group of at least "
                "min_rows rows, and a run would have none. Lower min_rows, or use another rule."
            )


def _require_defined(name: str, is_defined: np.ndarray, config: Config, tests: list[Test]) -> None:
    if config.selection == (OFFICIAL,):
        raise InputError(f"The {OFFICIAL} rule reads the benchmark's metric, so unset select_by.")
    for rule in config.selection:
        for test in tests:
            envs = {LEAVE_ONE_OUT: test.trained, "oracle": test.tested}.get(rule, test.validated)
            if rule != OFFICIAL and envs and not is_defined[list(envs)].any():
                raise InputError(
                    f"{name} is undefined on every environment that the {rule} rule would read, "
                    "as when each has one class. Select by another metric."
                )


def _made_up(dataset: Dataset, groups: Groups) -> Scored:
    """Outputs with some skill, on some rows of every environment, group and class."""
    classes = len(dataset.class_names or ())
    kinds = pd.Series(dataset.env).groupby([dataset.env, groups.of_row, dataset.y * bool(classes)])
    rows = np.flatnonzero(kinds.cumcount() < max(_TRIAL_ROWS // kinds.ngroups, 2))
    y, noise = dataset.y[rows], np.random.default_rng(0).normal(size=(len(rows), classes or 1))
    outputs = (
        noise + (y[:, None] == np.arange(classes)) if classes else y[:, None] * np.exp(noise / 9)
    )
    part = np.full(len(rows), VALIDATION)
    return Scored(outputs, y, rows, part, dataset.env[rows], groups.of_row[rows])
