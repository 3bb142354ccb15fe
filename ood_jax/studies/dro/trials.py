"""The run that a config asks for."""

import functools
from typing import Any

import jax
import numpy as np

from ood_jax import algorithms as alg
from ood_jax import ops
from ood_jax.data import Rows, Splitter
from ood_jax.errors import InputError
from ood_jax.studies.dro import audit
from ood_jax.studies.dro.calibration import own_coefficients, rule_of
from ood_jax.studies.dro.config import Config
from ood_jax.studies.dro.experiment import CrossFittedExperiment, DROExperiment
from ood_jax.studies.dro.holdout import Holdout
from ood_jax.studies.shared.config import evaluation_interval
from ood_jax.studies.shared.inspection import overview
from ood_jax.studies.shared.models import build_model
from ood_jax.studies.shared.sources import source_name
from ood_jax.sweep import SharedData, Trial

# A network's fits never settle, so each round moves it a little way.
_NETWORK_PASSES = {"max_evaluations": 300, "round_evaluations": 10}


def plan_of(config: Config) -> "_Plan":
    """One trial, which fits ERM and DRO on each seed's split."""
    return _Plan(config)


def make_problem(
    model: Any, hidden: tuple[int, ...], loss: str, features: int, classes: int
) -> alg.GroupProblem:
    """The problem for a config's model, checked against the data. Regression has 0 classes."""
    inputs = jax.ShapeDtypeStruct((3, features), np.float32)
    built = build_model(model, inputs, classes if classes > 2 else 1, hidden=hidden)
    return alg.GroupProblem(built, loss, convex=isinstance(model, str) and model == "linear")


class _Plan:
    """The trial, its problem, and the description for the report."""

    def __init__(self, config: Config) -> None:
        self._config, self._dataset = config, config.table.dataset
        dataset = self._dataset
        self._notes = list(dataset.notes)
        splitter = Splitter.of(dataset, (), config.test_fraction)
        self._counts = counts = splitter.sizes(dataset)[:2]
        if untrained := [
            n for n, rows in zip(dataset.env_names, counts[0], strict=True) if not rows
        ]:
            raise InputError(
                f"The group {untrained[0]!r} has no training rows. Mark some, or merge it with "
                "another."
            )
        if dataset.split is not None and dataset.split.any():
            self._notes.append("The split column marks the held-out rows, the same on every seed.")
        classes = len(dataset.class_names or ())
        problem = make_problem(
            config.model, config.hidden, self._loss(), dataset.x.shape[1], classes
        )
        self.problem = problem.replace(l2=float(config.l2))
        rule = rule_of(config.calibration)
        every = config.whole_table.dataset.env_names
        offsets = own_coefficients(config.calibration, dataset.env_names, every)
        offsets = offsets + np.asarray(alg.size_adjustment(counts[0], config.size_adjustment))
        conditions, condition_names = self._conditions
        experiment = (CrossFittedExperiment if rule == "cross_fitted" else DROExperiment)(
            self._rounds(),
            offsets.astype(np.float32),
            conditions,
            float(config.tie_tolerance),
            rule == "alone",
            config.audit == "surprise",
            steps=config.steps,
            eval_every=evaluation_interval(config.eval_every, config.steps),
        )
        rows = Rows.of(dataset, np.zeros_like(dataset.env), 1)
        self.trial = Trial(experiment, SharedData(rows, Holdout.of(splitter, counts)))
        self.about = {
            "name": source_name(config.data, dataset),
            "groups": dataset.env_names,
            "small_groups": config.small_groups,
            "counts": counts.tolist(),
            "one_class": self._groups_of_one_class(),
            "is_regression": not classes,
            "features": dataset.x.shape[1],
            "loss": problem.loss,
            "is_convex": problem.convex,
            "conditions": condition_names,
            "notes": self._notes,
            "overview": overview(config.whole_table.dataset, "group"),
        }

    def _loss(self) -> str:
        classes = len(self._dataset.class_names or ())
        suitable = {0: ["squared"], 2: ["logistic", "hinge"]}.get(classes, ["logistic"])
        if (loss := self._config.loss or suitable[0]) not in suitable:
            task = f"{classes:,} classes" if classes else "a label that is a quantity"
            other = "classification" if not classes else "regression"
            hint = f", or set task={other}" * ("squared" in (loss, *suitable))
            raise InputError(f"The {loss} loss does not suit {task}. Use {suitable[0]}{hint}.")
        return loss

    def _rounds(self) -> alg.CalibratedDRO:
        config, problem = self._config, self.problem
        limits: Any = {"epsilon": float(config.epsilon), "max_gap": float(config.max_gap)}
        dro = alg.CalibratedDRO(problem, config.update, max_rounds=config.steps, **limits)
        if problem.convex:
            return dro
        return dro.replace(
            problem=problem.replace(max_evaluations=_NETWORK_PASSES["max_evaluations"]),
            round_evaluations=_NETWORK_PASSES["round_evaluations"],
        )

    @functools.cached_property
    def _conditions(self) -> tuple[ops.Conditions | None, list[str]]:
        if self._config.audit == "none":
            return None, []
        conditions, names = audit.conditions_of(self._dataset.x, self._config.table.encoder)
        if self._counts[1].sum() < 4 * audit.MIN_ROWS or not names:
            self._notes.append(
                f"There is no audit, which needs {4 * audit.MIN_ROWS} held-out rows."
            )
            return None, []
        if len(names) > (most := audit.MAX_CONDITIONS):
            self._notes.append(f"The audit tries {most:,} conditions, up to {names[most - 1]}.")
        return ops.Conditions(*(field[:most] for field in conditions)), names[:most]

    def _groups_of_one_class(self) -> list[int]:
        dataset = self._dataset
        if not dataset.class_names:
            return []
        cells = np.unique(dataset.env.astype(np.int64) * len(dataset.class_names) + dataset.y)
        return np.flatnonzero(np.bincount(cells // len(dataset.class_names)) == 1).tolist()
