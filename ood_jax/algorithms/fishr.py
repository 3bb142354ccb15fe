"""Matching the variances of the environments' gradients."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ood_jax import ops
from ood_jax.algorithms.core.erm import ERM
from ood_jax.algorithms.core.risks import Risks
from ood_jax.algorithms.core.search import Floor, LogUniform, SearchSpace, Uniform
from ood_jax.algorithms.core.state import LearnerState
from ood_jax.data import Batch
from ood_jax.ops.masked import where_present


class Fishr(ERM):
    """Adam on R, and from `anneal_step` a fresh Adam on R + fishr_weight `ops.fishr_penalty(u)`.

    m <- ema m + (1 - ema) `ops.head_gradient_variances` from the first step, and u = m / (1 - ema),
    as in DomainBed. `state.extra` is m, which an environment with no row in the batch keeps. Ramé,
    Dancette and Cord, "Fishr: Invariant Gradient Variances for Out-of-Distribution Generalization",
    2022.
    """

    fishr_weight: float = 1000.0
    anneal_step: int = 1500
    ema: float = 0.95

    search_space: ClassVar[SearchSpace] = {
        **ERM.search_space,
        "fishr_weight": LogUniform(1, 4),
        "anneal_step": Floor(Uniform(0, 5000)),
        "ema": Uniform(0.9, 0.99),
    }
    schedule: ClassVar[tuple[str, ...]] = ("anneal_step",)
    compares_environments: ClassVar[bool] = True

    def first_extra(self, key: Array, state: LearnerState, batch: Batch) -> Array:
        def variances() -> Array:
            return _variances(self.risks(state.params, batch).during(state, None))

        return jnp.zeros_like(jax.eval_shape(variances))

    def next_extra(self, risks: Risks) -> Array:
        moved = self.ema * risks.extra + (1 - self.ema) * _variances(risks)
        return where_present(risks.present, moved, risks.extra)

    def objective(self, risks: Risks) -> Array:
        weight = jnp.where(jnp.asarray(risks.step) >= self.anneal_step, self.fishr_weight, 0)
        penalty = ops.fishr_penalty(self.next_extra(risks) / (1 - self.ema), risks.present)
        return self.mean_risk(risks) + weight * penalty

    def restarts(self) -> tuple[ArrayLike, ...]:
        return (self.anneal_step,)


def _variances(risks: Risks) -> Array:
    y, mask = risks.batch.y, risks.batch.mask
    return ops.head_gradient_variances(risks.loss_fn, risks.features, risks.outputs, y, mask)
