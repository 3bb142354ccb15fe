"""Invariant risk minimisation."""

from typing import ClassVar

import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from ood_jax import ops
from ood_jax.algorithms.core.annealed import Annealed
from ood_jax.algorithms.core.erm import ERM
from ood_jax.algorithms.core.learner import settle_option
from ood_jax.algorithms.core.risks import Risks
from ood_jax.algorithms.core.search import Floor, LogUniform, OneMinusLogUniform, SearchSpace
from ood_jax.errors import InputError, known_number
from ood_jax.ops.masked import count_present, where_present


class IRMv1(Annealed):
    """Adam on R + w P, annealed to w = `irm_weight`, with P chosen by `form` (static).

    - "split": `ops.split_irm_penalty`, as in DomainBed.
    - "plain": `ops.irm_penalty`. With `rescale`, this is the authors' code.
    - "scale_offset": P = sum_e [(dR_e/dscale)^2 + (dR_e/doffset)^2] in (1 - w) R + w P, with w in
      [0, 1] and no annealing, as in Aubin et al., "Linear unit-tests for invariance discovery",
      2021.

    Arjovsky et al., "Invariant Risk Minimization", 2019.
    """

    irm_weight: float = 100.0
    form: str = struct.field(pytree_node=False, default="split", kw_only=True)

    search_space: ClassVar[SearchSpace] = {
        **ERM.search_space,
        "irm_weight": LogUniform(-1, 5),
        "anneal_step": Floor(LogUniform(0, 4)),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        settle_option(self, "form", ("split", "plain", "scale_offset"))
        if self.form != "scale_offset":
            return
        if (known_number(self.irm_weight) or 0) > 1 or self.rescale:
            raise InputError(
                "The scale_offset form is (1 - w) R + w P, so it needs an irm_weight of at most 1 "
                f"and no rescale, not {self.irm_weight} and {self.rescale}."
            )

    @property
    def penalty_weight(self) -> float:
        return self.irm_weight

    def penalty(self, risks: Risks) -> Array:
        if self.form == "split":
            batch = risks.batch
            return ops.split_irm_penalty(risks.loss_fn, risks.outputs, batch.y, batch.mask)
        # Masking the squares instead would slow the tuned path's step by half.
        by_scale, by_offset = (where_present(risks.present, d) for d in risks.irm_derivatives)
        if self.form == "plain":
            return jnp.sum(by_scale**2) / count_present(by_scale, risks.present)
        return jnp.sum(by_scale**2 + by_offset**2)

    def objective(self, risks: Risks) -> Array:
        if self.form != "scale_offset":
            return super().objective(risks)
        return (1 - self.irm_weight) * self.mean_risk(risks) + self.irm_weight * self.penalty(risks)

    def restarts(self) -> tuple[ArrayLike, ...]:
        return () if self.form == "scale_offset" else super().restarts()

    def searched(self) -> SearchSpace:
        if self.form != "scale_offset":
            return self.search_space
        space: SearchSpace = {**self.search_space, "irm_weight": OneMinusLogUniform(-3, -0.3)}
        return {name: draw for name, draw in space.items() if name != "anneal_step"}
