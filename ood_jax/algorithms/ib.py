"""Information-bottleneck penalties on a variance (ddof 1)."""

from typing import ClassVar

import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from ood_jax import ops
from ood_jax.algorithms.core.erm import ERM
from ood_jax.algorithms.core.learner import settle_option
from ood_jax.algorithms.core.risks import Risks
from ood_jax.algorithms.core.search import Floor, LogUniform, OneMinusLogUniform, SearchSpace
from ood_jax.algorithms.irm import IRMv1
from ood_jax.ops.masked import mean_present, unbiased

_IB_SEARCH: SearchSpace = {"ib_weight": LogUniform(-1, 5), "ib_step": Floor(LogUniform(0, 4))}


class IBERM(ERM):
    """Adam on R + ib_weight times a variance, of what `on` (static) names.

    - "features": `ops.bottleneck_penalty`, from a fresh Adam at `ib_step`, as in DomainBed.
    - "outputs": their variance over all rows (ddof 1), from the first step, as in the authors'
      linear unit tests.

    Ahuja et al., "Invariance Principle Meets Information Bottleneck for Out-of-Distribution
    Generalization", 2021.
    """

    ib_weight: float = struct.field(default=100.0, kw_only=True)
    ib_step: int = struct.field(default=500, kw_only=True)
    on: str = struct.field(pytree_node=False, default="features", kw_only=True)

    search_space: ClassVar[SearchSpace] = {**ERM.search_space, **_IB_SEARCH}
    schedule: ClassVar[tuple[str, ...]] = ("ib_step",)

    def __post_init__(self) -> None:
        super().__post_init__()
        settle_option(self, "on", ("features", "outputs"))

    def output_variance(self, risks: Risks) -> Array:
        """The penalty with `on="outputs"`."""
        mean, variance = risks.output_moments
        counts = risks.batch.counts
        between = (mean - jnp.average(mean, axis=0, weights=counts)) ** 2
        return unbiased(
            jnp.average((variance + between).mean(axis=1), weights=counts), counts.sum()
        )

    def objective(self, risks: Risks) -> Array:
        return super().objective(risks) + self.bottleneck(risks)

    def bottleneck(self, risks: Risks) -> Array:
        """The penalty, with its weight."""
        if self.on == "outputs":
            return self.ib_weight * self.output_variance(risks)
        weight = jnp.where(jnp.asarray(risks.step) >= self.ib_step, self.ib_weight, 0)
        return weight * ops.bottleneck_penalty(risks.features, risks.batch.mask)

    def restarts(self) -> tuple[ArrayLike, ...]:
        return super().restarts() + ((self.ib_step,) if self.on == "features" else ())

    def searched(self) -> SearchSpace:
        if self.on == "features":
            return super().searched()
        space: SearchSpace = {**super().searched(), "ib_weight": OneMinusLogUniform(-2, 0)}
        return {name: draw for name, draw in space.items() if name != "ib_step"}


class IBIRM(IBERM, IRMv1):
    """`IRMv1`'s objective + ib_weight mean_e Var_e of the features or outputs, as in `IBERM`.

    At DomainBed's default weight of 100, the two penalties drive a network to a constant output.
    """

    ib_weight: float = struct.field(default=1.0, kw_only=True)

    search_space: ClassVar[SearchSpace] = {**IRMv1.search_space, **_IB_SEARCH}
    schedule: ClassVar[tuple[str, ...]] = (*IRMv1.schedule, *IBERM.schedule)

    def output_variance(self, risks: Risks) -> Array:
        _, variance = risks.output_moments
        return mean_present(unbiased(variance.mean(axis=1), risks.batch.counts), risks.present)

    def bottleneck(self, risks: Risks) -> Array:
        return super().bottleneck(risks) / self.divisor(risks.step)
