"""AND-mask."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from ood_jax import ops
from ood_jax.algorithms.learner import Learner, LearnerState, Metrics
from ood_jax.algorithms.models import Params, mark_weights
from ood_jax.algorithms.risks import PreparedBatch
from ood_jax.algorithms.search import LogUniform, SearchSpace, Uniform
from ood_jax.data import Batch


class ANDMask(Learner):
    """Gradient descent on the coordinates whose sign the environments agree on.

    theta -= lr (ops.and_mask(g, tau) + weight_decay theta), after the weight part of each
    environment's gradient g_e is scaled to unit norm. Parascandolo et al., "Learning explanations
    that are hard to vary", 2021, in the form of Aubin et al., "Linear unit-tests for invariance
    discovery", 2021.
    """

    lr: float = 1e-3
    weight_decay: float = 0.0
    tau: float = 0.9

    search_space: ClassVar[SearchSpace] = {
        "lr": LogUniform(-4, 0),
        "weight_decay": LogUniform(-5, 0),
        "tau": Uniform(0.8, 1),
    }

    def init(self, key: Array, batch: Batch) -> LearnerState:
        return LearnerState(self.model.init(key, batch.x[0]), jnp.zeros((), jnp.int32))

    def step(
        self, key: Array, state: LearnerState, batch: Batch | PreparedBatch
    ) -> tuple[LearnerState, Metrics]:
        def descend(param: Array, gradients: Array) -> Array:
            return param - self.lr * (ops.and_mask(gradients, self.tau) + self.weight_decay * param)

        risks = self.risks(state.params, batch)
        gradients = jax.vmap(_normalise_weights)(risks.gradients)
        params = jax.tree.map(descend, state.params, gradients)
        return state.replace(params=params, step=state.step + 1), {"risks": risks.values}


def _normalise_weights(gradient: Params) -> Params:
    is_weight = mark_weights(gradient)
    leaves = zip(jax.tree.leaves(gradient), jax.tree.leaves(is_weight), strict=True)
    squared_norm = sum(jnp.sum(leaf**2) for leaf, weight in leaves if weight)
    # A solved environment has a zero gradient, which stays zero.
    norm = jnp.sqrt(jnp.where(squared_norm == 0, 1.0, squared_norm))
    return jax.tree.map(lambda leaf, weight: leaf / norm if weight else leaf, gradient, is_weight)
