"""Information-bottleneck penalties on the variance (ddof 1) of the outputs.

Ahuja et al., "Invariance Principle Meets Information Bottleneck for Out-of-Distribution
Generalization", 2021, in the form that its linear unit tests use.
"""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from ood_jax.algorithms.erm import ERM
from ood_jax.algorithms.irm import IRMv1
from ood_jax.algorithms.risks import Risks
from ood_jax.algorithms.search import OneMinusLogUniform, SearchSpace

_IB_SEARCH = {"ib_weight": OneMinusLogUniform(-2, 0)}


class IBERM(ERM):
    """Adam on R + ib_weight Var(f), with the variance taken over all rows (Ahuja et al., 2021)."""

    ib_weight: float = 0.1

    search_space: ClassVar[SearchSpace] = {**ERM.search_space, **_IB_SEARCH}

    def objective(self, risks: Risks) -> Array:
        mean, variance = risks.output_moments
        counts = risks.batch.counts
        between = (mean - jnp.average(mean, axis=0, weights=counts)) ** 2
        pooled = jnp.average((variance + between).mean(axis=1), weights=counts)
        return super().objective(risks) + self.ib_weight * _unbiased(pooled, counts.sum())


class IBIRM(IRMv1):
    """Adam on `IRMv1`'s objective + ib_weight mean_e Var_e(f) (Ahuja et al., 2021)."""

    ib_weight: float = 0.1

    search_space: ClassVar[SearchSpace] = {**IRMv1.search_space, **_IB_SEARCH}

    def objective(self, risks: Risks) -> Array:
        _, variance = risks.output_moments
        penalty = _unbiased(variance.mean(axis=1), risks.batch.counts).mean()
        return super().objective(risks) + self.ib_weight * penalty


def _unbiased(variance: Array, count: Array) -> Array:
    return variance * (count / jnp.maximum(count - 1, 1))
