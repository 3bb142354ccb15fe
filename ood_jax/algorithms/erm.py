"""Empirical risk minimisation, and the gradient step that the penalty methods share."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ood_jax.algorithms.learner import Learner, LearnerState, Metrics
from ood_jax.algorithms.models import Params
from ood_jax.algorithms.risks import PreparedBatch, Risks
from ood_jax.algorithms.search import LogUniform, SearchSpace
from ood_jax.data import Batch


class ERM(Learner):
    """Adam on R, the mean of the environments' risks (Vapnik, "Statistical Learning Theory", 1998).

    To make a penalty method, subclass it and override `objective`.
    """

    lr: float = 1e-3
    weight_decay: float = 0.0

    search_space: ClassVar[SearchSpace] = {
        "lr": LogUniform(-4, -2),
        "weight_decay": LogUniform(-6, -2),
    }

    def objective(self, risks: Risks) -> Array:
        """The scalar to descend."""
        return risks.values.mean()

    def optimizer(self) -> optax.GradientTransformation:
        """Adam with the decay added to the gradient, biases included: PyTorch's, not AdamW."""
        return optax.chain(optax.add_decayed_weights(self.weight_decay), optax.adam(self.lr))

    def init(self, key: Array, batch: Batch) -> LearnerState:
        params = self.model.init(key, batch.x[0])
        return LearnerState(params, jnp.zeros((), jnp.int32), self.optimizer().init(params))

    def step(
        self, key: Array, state: LearnerState, batch: Batch | PreparedBatch
    ) -> tuple[LearnerState, Metrics]:
        def objective(params: Params) -> tuple[Array, Array]:
            risks = self.risks(params, batch)
            return self.objective(risks), risks.values

        (value, risks), gradient = jax.value_and_grad(objective, has_aux=True)(state.params)
        updates, opt_state = self.optimizer().update(gradient, state.opt_state, state.params)
        params = optax.apply_updates(state.params, updates)
        state = state.replace(params=params, step=state.step + 1, opt_state=opt_state)
        return state, {"objective": value, "risks": risks}
