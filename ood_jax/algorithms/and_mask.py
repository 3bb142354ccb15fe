"""Steps on the coordinates whose sign the environments agree on."""

import abc
import inspect
from typing import ClassVar

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from ood_jax import ops
from ood_jax.algorithms.core.erm import ERM
from ood_jax.algorithms.core.learner import Metrics, needs_two, settle_option
from ood_jax.algorithms.core.models import Params, mark_weights
from ood_jax.algorithms.core.risks import PreparedBatch
from ood_jax.algorithms.core.search import LogUniform, SearchSpace, Uniform
from ood_jax.algorithms.core.state import LearnerState
from ood_jax.data import Batch
from ood_jax.errors import known_number


class _GradientRule(ERM):
    compares_environments: ClassVar[bool] = True
    _can_pool: ClassVar[bool] = False

    @abc.abstractmethod
    def combine(self, gradients: Params, present: Array | None = None) -> Params:
        """One direction from the gradients [E, ...] of the environments that are `present[E]`."""

    def direction(
        self, key: Array, state: LearnerState, batch: Batch | PreparedBatch
    ) -> tuple[Params, LearnerState, Metrics]:
        risks = self.risks(state.params, batch).during(state, key)
        after = state.replace(model_state=risks.model_state)
        # A user's rule may take the gradients alone.
        asks = "present" in inspect.signature(self.combine).parameters
        combined = self.combine(risks.gradients, **{"present": risks.present} if asks else {})
        return combined, after, {"risks": risks.values}


class ANDMask(_GradientRule):
    """Parascandolo et al., "Learning explanations that are hard to vary", 2021, in a static `form`.

    - "adam": Adam on `ops.rescaled_and_mask(g, tau)`, as in DomainBed.
    - "descent": theta -= lr (ops.and_mask(g, tau) + weight_decay theta), after the weight part of
      each g_e is scaled to unit norm, as in Aubin et al., "Linear unit-tests for invariance
      discovery", 2021. Its inequality is strict, so tau must be below 1.
    """

    tau: float = 1.0
    form: str = struct.field(pytree_node=False, default="adam", kw_only=True)

    search_space: ClassVar[SearchSpace] = {**ERM.search_space, "tau": Uniform(0.5, 1)}

    def __post_init__(self) -> None:
        super().__post_init__()
        settle_option(self, "form", ("adam", "descent"))

    def inapplicable(self, n_envs: int) -> str | None:
        tau = known_number(self.tau) or 0
        if self.form == "descent" and tau >= 1:
            return "the descent form passes no gradient unless tau is below 1"
        return "it passes no gradient unless tau is at most 1" if tau > 1 else None

    def combine(self, gradients: Params, present: Array | None = None) -> Params:
        if self.form == "adam":
            return jax.tree.map(lambda g: ops.rescaled_and_mask(g, self.tau, present), gradients)
        gradients = jax.vmap(_normalise_weights)(gradients)
        return jax.tree.map(lambda g: ops.and_mask(g, self.tau, present), gradients)

    def optimiser(self, step: Array) -> optax.GradientTransformation:
        if self.form == "adam":
            return super().optimiser(step)
        return optax.chain(optax.add_decayed_weights(self.weight_decay), optax.sgd(self.lr))

    def searched(self) -> SearchSpace:
        if self.form == "adam":
            return self.search_space
        return {"lr": LogUniform(-4, 0), "weight_decay": LogUniform(-5, 0), "tau": Uniform(0.8, 1)}


class SANDMask(_GradientRule):
    """Adam on `ops.sand_mask(g, tau, sharpness)`.

    Shahtalebi et al., "SAND-mask: An Enhanced Gradient Masking Strategy for the Discovery of
    Invariances in Domain Generalization", 2021. tau must be below 1, or no gradient passes.
    """

    tau: float = 0.5
    sharpness: float = 10.0

    search_space: ClassVar[SearchSpace] = {
        **ERM.search_space,
        "tau": Uniform(0, 1),
        "sharpness": LogUniform(-3, 5),
    }

    def inapplicable(self, n_envs: int) -> str | None:
        if (known_number(self.tau) or 0) >= 1:
            return "it passes no gradient unless tau is below 1"
        return needs_two(n_envs)

    def combine(self, gradients: Params, present: Array | None = None) -> Params:
        return jax.tree.map(
            lambda g: ops.sand_mask(g, self.tau, self.sharpness, present), gradients
        )


def _normalise_weights(gradient: Params) -> Params:
    is_weight = mark_weights(gradient)
    leaves = zip(jax.tree.leaves(gradient), jax.tree.leaves(is_weight), strict=True)
    squared_norm = sum(jnp.sum(leaf**2) for leaf, weight in leaves if weight)
    # A solved environment has a zero gradient, which stays zero.
    norm = jnp.sqrt(jnp.where(squared_norm == 0, 1.0, squared_norm))
    return jax.tree.map(lambda leaf, weight: leaf / norm if weight else leaf, gradient, is_weight)
