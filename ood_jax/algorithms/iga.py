"""Inter-environment gradient alignment."""

from typing import ClassVar

from jax import Array

from ood_jax import ops
from ood_jax.algorithms.core.erm import ERM
from ood_jax.algorithms.core.risks import Risks
from ood_jax.algorithms.core.search import LogUniform, SearchSpace


class IGA(ERM):
    """Adam on R + iga_weight sum_e |g_e - mean g|^2, where g_e is the gradient of R_e.

    Koyama and Yamaguchi, "Out-of-Distribution Generalization with Maximal Invariant Predictor",
    2020. DomainBed's default weight of 1000 can undo what a network learns on minibatches.
    """

    iga_weight: float = 10.0

    search_space: ClassVar[SearchSpace] = {**ERM.search_space, "iga_weight": LogUniform(1, 5)}
    compares_environments: ClassVar[bool] = True

    def objective(self, risks: Risks) -> Array:
        # An environment with no row holds the mean gradient, so it adds nothing to the spread.
        return self.mean_risk(risks) + self.iga_weight * ops.iga_penalty(risks.gradients)
