"""Variance risk extrapolation."""

from typing import ClassVar

from jax import Array

from ood_jax import ops
from ood_jax.algorithms.core.annealed import Annealed
from ood_jax.algorithms.core.erm import ERM
from ood_jax.algorithms.core.risks import Risks
from ood_jax.algorithms.core.search import Floor, LogUniform, SearchSpace


class VREx(Annealed):
    """Adam on R + w Var_e R_e (ddof 0), annealed to w = `vrex_weight`.

    Krueger et al., "Out-of-Distribution Generalization via Risk Extrapolation", 2021.
    """

    vrex_weight: float = 10.0

    search_space: ClassVar[SearchSpace] = {
        **ERM.search_space,
        "vrex_weight": LogUniform(-1, 5),
        "anneal_step": Floor(LogUniform(0, 4)),
    }
    compares_environments: ClassVar[bool] = True

    @property
    def penalty_weight(self) -> float:
        return self.vrex_weight

    def penalty(self, risks: Risks) -> Array:
        return ops.vrex_penalty(risks.values, risks.present)
