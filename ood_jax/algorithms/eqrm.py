"""Empirical quantile risk minimisation."""

from typing import ClassVar

import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from ood_jax import ops
from ood_jax.algorithms.core.erm import ERM, adam
from ood_jax.algorithms.core.learner import needs_two
from ood_jax.algorithms.core.risks import Risks
from ood_jax.algorithms.core.search import Floor, LogUniform, SearchSpace, Uniform


class EQRM(ERM):
    """Adam on R for `burn_in` steps, then a fresh Adam at `lr_after` on `ops.quantile_risk`.

    Eastwood et al., "Probable Domain Generalization via Quantile Risk Minimization", 2022.
    """

    alpha: float = 0.75
    burn_in: int = 2500
    lr_after: float = 1e-6

    search_space: ClassVar[SearchSpace] = {
        **ERM.search_space,
        "alpha": Uniform(0.5, 0.99),
        "burn_in": Floor(LogUniform(2.5, 3.5)),
        "lr_after": LogUniform(-7, -5),
    }
    schedule: ClassVar[tuple[str, ...]] = ("burn_in",)

    def inapplicable(self, n_envs: int) -> str | None:
        return needs_two(n_envs)

    def objective(self, risks: Risks) -> Array:
        quantile = ops.quantile_risk(risks.values, self.alpha, risks.present)
        return jnp.where(jnp.asarray(risks.step) >= self.burn_in, quantile, self.mean_risk(risks))

    def restarts(self) -> tuple[ArrayLike, ...]:
        return (self.burn_in,)

    def optimiser(self, step: Array) -> optax.GradientTransformation:
        return adam(jnp.where(step >= self.burn_in, self.lr_after, self.lr), self.weight_decay)
