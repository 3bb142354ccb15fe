"""Invariant risk minimisation."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from ood_jax.algorithms.erm import ERM
from ood_jax.algorithms.risks import Risks
from ood_jax.algorithms.search import OneMinusLogUniform, SearchSpace


class IRMv1(ERM):
    """Adam on (1 - w) R + w sum_e [(dR_e/dscale)^2 + (dR_e/doffset)^2], with w = `irm_weight`.

    Arjovsky et al., "Invariant Risk Minimization", 2019, in the scale-and-offset form of Aubin et
    al., "Linear unit-tests for invariance discovery", 2021.
    """

    irm_weight: float = 0.9

    search_space: ClassVar[SearchSpace] = {
        **ERM.search_space,
        "irm_weight": OneMinusLogUniform(-3, -0.3),
    }

    def objective(self, risks: Risks) -> Array:
        by_scale, by_offset = risks.irm_derivatives
        penalty = jnp.sum(by_scale**2 + by_offset**2)
        return (1 - self.irm_weight) * risks.values.mean() + self.irm_weight * penalty
