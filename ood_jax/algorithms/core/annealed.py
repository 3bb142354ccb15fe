"""Penalties whose weight rises at a set step."""

import abc
import inspect
from typing import Any, ClassVar

import jax.numpy as jnp
import optax
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from ood_jax.algorithms.core.erm import ERM, adam
from ood_jax.algorithms.core.risks import Risks
from ood_jax.errors import InputError


class Annealed(ERM):
    """Adam on R + w P, where w is 1 before `anneal_step` and the penalty's weight from then on.

    The gradient's size jumps there. DomainBed restarts Adam, which is the default. With `rescale`
    (static), the objective and the weight decay are divided by max(w, 1) instead, as in the code of
    Arjovsky et al., "Invariant Risk Minimization", 2019.
    """

    anneal_step: int = struct.field(default=500, kw_only=True)
    rescale: bool = struct.field(pytree_node=False, default=False, kw_only=True)

    schedule: ClassVar[tuple[str, ...]] = ("anneal_step",)

    def __init_subclass__(cls, **options: Any) -> None:
        if inspect.isfunction(cls.penalty_weight):
            raise InputError(f"{cls.__name__}'s penalty_weight must be a @property.")
        super().__init_subclass__(**options)

    @property
    @abc.abstractmethod
    def penalty_weight(self) -> float:
        """w from `anneal_step` on."""

    @abc.abstractmethod
    def penalty(self, risks: Risks) -> Array:
        """P."""

    def objective(self, risks: Risks) -> Array:
        total = self.mean_risk(risks) + self._weight(risks.step) * self.penalty(risks)
        return total / self.divisor(risks.step)

    def restarts(self) -> tuple[ArrayLike, ...]:
        return () if self.rescale else (self.anneal_step,)

    def optimiser(self, step: Array) -> optax.GradientTransformation:
        return adam(self.lr, self.weight_decay / self.divisor(step))

    def _weight(self, step: ArrayLike) -> Array:
        return jnp.where(jnp.asarray(step) >= self.anneal_step, self.penalty_weight, 1.0)

    def divisor(self, step: ArrayLike) -> Array | float:
        """What the objective is divided by at that step."""
        return jnp.maximum(self._weight(step), 1) if self.rescale else 1.0
