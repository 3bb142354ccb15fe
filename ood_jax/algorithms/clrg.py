"""The constrained linear regression game."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from ood_jax.algorithms.core.learner import Learner, Metrics
from ood_jax.algorithms.core.models import LinearModel, Model, Params, mark_weights
from ood_jax.algorithms.core.risks import PreparedBatch, Risks, risks_at
from ood_jax.algorithms.core.search import LogUniform, SearchSpace
from ood_jax.algorithms.core.state import LearnerState
from ood_jax.data import Batch
from ood_jax.ops.masked import count_present


class CLRG(Learner):
    """A game with one model per environment, whose outputs are summed.

    At step t, player t mod E takes a gradient step on its own environment's risk of the sum, then
    clips its weights, but not its bias, to [-bound, bound]. The leaves of `state.params` are
    [E, ...]. Ahuja, Shanmugam and Dhurandhar, "Linear Regression Games: Convergence Guarantees to
    Approximate Out-of-Distribution Solutions", 2021, extended to any loss and number of players.
    The player of an environment with no row in the batch stays in the sum, and takes no turn.
    """

    model: Model = struct.field(pytree_node=False)
    lr: float = 5e-3
    bound: float = 2.0

    search_space: ClassVar[SearchSpace] = {"lr": LogUniform(-3, 0), "bound": LogUniform(-1, 2)}

    def init(self, key: Array, batch: Batch) -> LearnerState:
        players = jax.vmap(self.model.init)(jax.random.split(key, len(batch.x)), batch.x)
        self.risks(players, batch).require_labels()
        return LearnerState(players, jnp.zeros((), jnp.int32))

    def risks(self, params: Params, batch: Batch | PreparedBatch) -> Risks:
        if type(self.model) is LinearModel:
            # A sum of linear models is a linear model, which keeps the tuned path.
            return super().risks(jax.tree.map(lambda leaf: leaf.sum(axis=0), params), batch)
        return risks_at(_SumOfPlayers(self.model), self.loss, params, batch)

    def step(
        self, key: Array, state: LearnerState, batch: Batch | PreparedBatch
    ) -> tuple[LearnerState, Metrics]:
        risks, pull_back = jax.vjp(lambda params: self.risks(params, batch).values, state.params)
        present = self.risks(state.params, batch).present
        seats = jnp.arange(len(risks)) if present is None else present * present.cumsum() - 1
        on_turn = seats == state.step % count_present(risks, present)
        (gradients,) = pull_back(on_turn.astype(risks.dtype))

        def play(moves: Array, params: Params, gradient: Params) -> Params:
            def move(leaf: Array, slope: Array, is_weight: bool) -> Array:
                moved = leaf - self.lr * slope
                bounded = jnp.clip(moved, -self.bound, self.bound) if is_weight else moved
                return jnp.where(moves, bounded, leaf)

            return jax.tree.map(move, params, gradient, mark_weights(params))

        players = jax.vmap(play)(on_turn, state.params, gradients)
        return state.replace(params=players, step=state.step + 1), {"risks": risks}

    def predict(self, state: LearnerState, x: Array) -> Array:
        return _SumOfPlayers(self.model).apply(state.params, x)


@dataclasses.dataclass(frozen=True)
class _SumOfPlayers:
    player: Model

    def apply(self, params: Params, x: Array) -> Array:
        return jax.vmap(self.player.apply, (0, None))(params, x).sum(axis=0)
