"""Penalties on how the features' distribution differs between environments."""

from typing import ClassVar

from jax import Array

from ood_jax import ops
from ood_jax.algorithms.core.erm import ERM
from ood_jax.algorithms.core.risks import Risks
from ood_jax.algorithms.core.search import LogUniform, SearchSpace


class CORAL(ERM):
    """Adam on R + coral_weight `ops.coral_penalty(z)`.

    Sun and Saenko, "Deep CORAL: Correlation Alignment for Deep Domain Adaptation", 2016.
    """

    coral_weight: float = 1.0

    search_space: ClassVar[SearchSpace] = {**ERM.search_space, "coral_weight": LogUniform(-1, 1)}
    compares_environments: ClassVar[bool] = True

    def objective(self, risks: Risks) -> Array:
        penalty = ops.coral_penalty(risks.features, risks.batch.mask)
        return self.mean_risk(risks) + self.coral_weight * penalty


class MMD(ERM):
    """Adam on R + mmd_weight `ops.mmd_penalty(z)`.

    Li et al., "Domain Generalization with Adversarial Feature Learning", 2018, as in DomainBed.
    """

    mmd_weight: float = 1.0

    search_space: ClassVar[SearchSpace] = {**ERM.search_space, "mmd_weight": LogUniform(-1, 1)}
    compares_environments: ClassVar[bool] = True

    def objective(self, risks: Risks) -> Array:
        penalty = ops.mmd_penalty(risks.features, risks.batch.mask)
        return self.mean_risk(risks) + self.mmd_weight * penalty
