"""The six steps on one split: each group alone, ERM, the rounds, and the audit."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.flatten_util import ravel_pytree

from ood_jax import algorithms as alg
from ood_jax.algorithms.calibrated.cross_fitting import cross_fitted_calibration, fit_baselines
from ood_jax.algorithms.calibrated.problem import Fit
from ood_jax.algorithms.calibrated.rounds import RUNNING, RoundState
from ood_jax.algorithms.core.models import Params
from ood_jax.data import GroupedRows, Rows
from ood_jax.ops import Conditions
from ood_jax.studies.dro.data.holdout import Parts
from ood_jax.studies.dro.experiment import audit
from ood_jax.studies.shared.models import build_model
from ood_jax.sweep import Experiment
from ood_jax.sweep.experiment import Metrics, Step

Data = tuple[Rows, Parts]
# The first axis of the metrics that compare models.
ERM, DRO, ALONE = range(3)
METHODS = {"erm": ERM, "dro": DRO}
# ERM's risk is not known before its fit, and may be a small part of a regression's variance.
_FIRST_SCALE = 1e-2


class State(NamedTuple):
    alone: Fit
    erm: Fit
    rounds: RoundState


class BorrowingState(NamedTuple):
    common: State
    own: Fit
    share: Array


class DROExperiment(Experiment):
    """Calibrated DRO beside ERM. A step is a round, and the data is `SharedData(Rows, Holdout)`.

    A regression is fitted on standardised targets, and every risk is recorded in their own units.
    Its tolerances are shares of ERM's risk.

    Attributes:
        dro: The problem and the rounds.
        offsets: The calibration coefficients [K], or with `from_alone` what is added to them.
        conditions: What the audit's slices are made of; None for no audit.
        tie_tolerance: For the certificate.
        from_alone: Whether the coefficients start from each group's best risk alone. Static.
        by_confidence: Whether the audit compares rows that the model is as sure of. Static.
    """

    dro: alg.CalibratedDRO
    offsets: Array
    conditions: Conditions | None
    tie_tolerance: float
    from_alone: bool = struct.field(pytree_node=False)
    by_confidence: bool = struct.field(pytree_node=False)

    def init(self, key: Array, data: Data) -> State:
        train = data[1].train
        problem = self.first_problem(data[1])
        erm, alone = fit_baselines(problem, problem.init(key, train), train)
        calibration = self.offsets / _unit(data[1]) + self.from_alone * alone.risks
        return State(alone, erm, self.dro.init(erm.params, train, calibration))

    def advance(self, key: Array, state: State, data: Data, start: Step, stop: Step) -> State:
        dro, train = self._in_scale(_scale(state.erm, data[1]), data[1]), data[1].train
        dro = dro.replace(problem=dro.problem.replace(max_evaluations=self._first_passes))
        rounds = dro.advance(state.rounds, train, stop)
        if dro.problem.convex:
            return state._replace(rounds=rounds)
        # A network's rounds go on from ERM's fit, so ERM gets as many more passes when they end.
        has_ended = (state.rounds.solution.stop == RUNNING) & (rounds.solution.stop != RUNNING)
        problem = dro.problem.replace(max_evaluations=has_ended * self._round_passes(rounds))
        erm = problem.fit_mixture(state.erm.params, train, train.counts / train.counts.sum())
        return State(state.alone, erm, rounds)

    def first_problem(self, parts: Parts) -> alg.GroupProblem:
        """The problem for the fits that come before the rounds."""
        return self._in_scale(_FIRST_SCALE, parts).problem

    def _round_passes(self, state: RoundState) -> Array:
        """The most passes over the rows that the rounds so far can have taken."""
        return self._first_passes + self.dro.round_evaluations * (state.solution.rounds - 1)

    @property
    def _first_passes(self) -> int:
        """The most passes over the rows in the first round."""
        return self.dro.problem.max_evaluations

    def _in_scale(self, scale: Array | float, parts: Parts) -> alg.CalibratedDRO:
        dro = self.dro
        if parts.scaling.y is None:
            return dro
        problem = dro.problem.replace(slack=scale * dro.problem.slack)
        return dro.replace(
            problem=problem, epsilon=scale * dro.epsilon, max_gap=scale * dro.max_gap
        )

    def evaluate(self, key: Array, state: State, data: Data) -> Metrics:
        (rows, parts), problem, solution = data, self.dro.problem, state.rounds.solution
        unit, scaling = _unit(parts), parts.scaling
        pair = jax.tree.map(lambda *leaves: jnp.stack(leaves), state.erm.params, solution.params)
        metrics = {
            "train_risk": unit * jnp.stack([state.erm.risks, solution.risks, state.alone.risks]),
            "calibration": unit * state.rounds.calibration,
            "weights": solution.weights,
            "gap": unit * solution.gap,
            "rounds": solution.rounds,
            "stop": solution.stop,
            "history": solution.history,
            "history_worst": unit * solution.history_worst,
            "history_rounds": solution.history_rounds,
            "gradient_left": jnp.stack([state.erm.gradient_norm, state.alone.gradient_norm.max()]),
            "params": jax.vmap(lambda params: ravel_pytree(params)[0])(pair),
            "x_scaling": jnp.array(scaling.x),
            "y_scaling": jnp.array(scaling.y or (0.0, 1.0)),
        }
        for name, part in {"train": parts.train, "test": parts.test}.items():
            if part is not None:
                outputs = self._outputs(pair, state.alone.params, part)
                losses = unit * jax.vmap(problem.losses, (0, None))(outputs, part.y)
                metrics[f"{name}_loss_total"] = _totals(losses, part)
                if scaling.y is None:
                    metrics[f"{name}_correct"] = _totals(answers(outputs) == part.y, part)
        if parts.test is not None:
            # Outputs are averaged, as a network's parameters cannot be.
            shrunk = unit * problem.losses((outputs[ERM] + outputs[ALONE]) / 2, parts.test.y)
            metrics["test_shrunk_loss_total"] = _totals(shrunk[None], parts.test)[0]
        if not problem.convex:
            metrics["erm_extra_passes"] = self._round_passes(state.rounds)
        if problem.loss != "hinge":
            tolerance = self.tie_tolerance * _scale(state.erm, parts)
            certify = jax.vmap(alg.stationary_mixture, (None, 0, None, None, None))
            found = certify(problem, pair, parts.train, state.rounds.calibration, tolerance)
            metrics |= {"certificate": found.norm, "tied": found.tied.sum(axis=1)}
        if self.conditions is not None and parts.test is not None:
            places, held_out = parts.test_places, parts.test_rows
            metrics |= audit.audit(
                jnp.asarray(rows.x)[held_out],
                self.conditions,
                losses[DRO:].reshape(2, -1)[:, places],
                _confidence(outputs[DRO:]).reshape(2, -1)[:, places] * self.by_confidence,
                jnp.asarray(rows.env)[held_out],
                parts.test.n_groups,
            )
        return metrics

    def _outputs(self, pair: Params, alone: Params, rows: GroupedRows) -> Array:
        """Of ERM, DRO and each group's own model, [3, B, N, C]."""
        problem = self.dro.problem
        shared = jax.vmap(problem.shared_outputs, (0, None))(pair, rows)
        return jnp.concatenate([shared, problem.own_outputs(alone, rows)[None]])


class CrossFittedExperiment(DROExperiment):
    """`DROExperiment`, with `offsets` added to cross-fitted coefficients.

    The first round is ERM itself, and is the result if no group gains by a model of its own.
    """

    def init(self, key: Array, data: Data) -> State:
        train = data[1].train
        problem = self.first_problem(data[1])
        start, fold_key = problem.init(key, train), jax.random.fold_in(key, 1)
        found = cross_fitted_calibration(fold_key, problem, start, train)
        calibration = self.offsets / _unit(data[1]) + found.calibration
        rounds = self.dro.init(found.erm.params, train, calibration, train.counts)
        return State(found.alone, found.erm, rounds)

    @property
    def _first_passes(self) -> int:
        return 0


class BorrowingExperiment(Experiment):
    """Another experiment of this study, with coefficients from `fit_borrowing`'s models.

    Regret is still measured against the groups' models alone, so it compares with other runs'.

    Attributes:
        inner: Gives the rule of calibration, the rounds and the metrics.
        shares: What each group chooses from. Static.
    """

    inner: DROExperiment
    shares: tuple[float, ...] = struct.field(pytree_node=False)

    def init(self, key: Array, data: Data) -> BorrowingState:
        inner, train = self.inner, data[1].train
        problem = inner.first_problem(data[1])
        start, fold_key = problem.init(key, train), jax.random.fold_in(key, 1)
        found = alg.fit_borrowing(fold_key, problem, start, train, self.shares)
        calibration = found.own.risks if inner.from_alone else found.calibration
        calibration += inner.offsets / _unit(data[1])
        weights = None if inner.from_alone else train.counts
        rounds = inner.dro.init(found.erm.params, train, calibration, weights)
        return BorrowingState(State(found.alone, found.erm, rounds), found.own, found.share)

    def advance(
        self, key: Array, state: BorrowingState, data: Data, start: Step, stop: Step
    ) -> BorrowingState:
        return state._replace(common=self.inner.advance(key, state.common, data, start, stop))

    def evaluate(self, key: Array, state: BorrowingState, data: Data) -> Metrics:
        parts, problem, unit = data[1], self.inner.dro.problem, _unit(data[1])
        metrics = {"borrowed_share": state.share, "train_borrowing_risk": unit * state.own.risks}
        if (test := parts.test) is not None:
            losses = unit * problem.losses(problem.own_outputs(state.own.params, test), test.y)
            metrics["test_borrowing_loss_total"] = _totals(losses[None], test)[0]
        return {**self.inner.evaluate(key, state.common, data), **metrics}


def make_problem(
    model: Any, hidden: tuple[int, ...], loss: str, features: int, classes: int
) -> alg.GroupProblem:
    """The problem for a config's model, checked against the data. Regression has 0 classes."""
    inputs = jax.ShapeDtypeStruct((3, features), jnp.float32)
    built = build_model(model, inputs, classes if classes > 2 else 1, hidden=hidden)
    return alg.GroupProblem(built, loss, convex=isinstance(model, str) and model == "linear")


def answers(outputs: Array) -> Array:
    """The classes that outputs[..., C] stand for."""
    return (outputs[..., 0] > 0).astype(int) if outputs.shape[-1] == 1 else outputs.argmax(axis=-1)


def _confidence(outputs: Array) -> Array:
    return outputs[..., 0] if outputs.shape[-1] == 1 else jax.nn.log_softmax(outputs).max(axis=-1)


def _unit(parts: Parts) -> Array | float:
    """The risk, in the target's units, that is 1 when standardised."""
    return 1.0 if parts.scaling.y is None else parts.scaling.y[1] ** 2


def _scale(erm: Fit, parts: Parts) -> Array | float:
    """What the tolerances are shares of. A perfect fit would ask for more than float32 has."""
    pooled = jnp.average(erm.risks, weights=parts.train.counts)
    return 1.0 if parts.scaling.y is None else jnp.maximum(pooled, 1e-6)


def _totals(values: Array, rows: GroupedRows) -> Array:
    return jax.vmap(rows.totals)(jnp.sum(values, axis=-1, where=rows.mask))
