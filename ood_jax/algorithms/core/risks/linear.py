"""The tuned path: risks of a linear model, theta = (weight, bias), from closed forms.

Every method needs only R_e, g_e and products with the Hessian. A kernel gives the first two, and
autodiff through its g_e gives the third.
"""

from functools import cached_property
from typing import Self

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from ood_jax import ops
from ood_jax.algorithms.core.models import Model, Params
from ood_jax.algorithms.core.risks.autodiff import Risks
from ood_jax.algorithms.core.risks.kernels import (
    NormalEquations,
    SignedRows,
    centred_moments,
    symmetric_product,
)
from ood_jax.data import Batch
from ood_jax.ops.labels import Labels, nan_unless_labels, require_labels
from ood_jax.ops.masked import fill_absent, present_in

KERNELS: dict[str, type[NormalEquations] | type[SignedRows]] = {
    "squared": NormalEquations,
    "logistic": SignedRows,
}


class LinearTerms(struct.PyTreeNode):
    """What the tuned path computes from a batch once."""

    loss: str = struct.field(pytree_node=False)
    kernel: NormalEquations | SignedRows
    input_mean: Array  # [E, D + 1], of (x, 1)
    input_covariance: Array  # [E, D + 1, D + 1]
    present: Array | None  # [E]

    @classmethod
    def of(cls, loss: str, batch: Batch) -> Self:
        """From x[E, N, D] and y[E, N], for the loss "squared" or "logistic"."""
        chex.assert_rank(batch.x, 3)
        inputs = jnp.concatenate([batch.x, jnp.ones((*batch.x.shape[:2], 1), float)], axis=-1)
        inputs = ops.zero_padding(inputs, batch.mask)
        y = ops.zero_padding(batch.y.reshape(inputs.shape[:2]), batch.mask).astype(inputs.dtype)
        if loss == "logistic":
            require_labels(Labels.SHARES, batch.y, batch.mask)
            y = nan_unless_labels(Labels.SHARES, y, y)
        present = present_in(batch.mask)
        counts = batch.counts if present is None else jnp.maximum(batch.counts, 1)
        mean, covariance = (
            fill_absent(moment, present)
            for moment in centred_moments(inputs, inputs[..., -1], counts)
        )
        return cls(loss, KERNELS[loss].of(inputs, y, counts, present), mean, covariance, present)


class LinearRisks(Risks):
    """`Risks` of a `LinearModel`, from the batch's `LinearTerms`."""

    def __init__(self, model: Model, params: Params, batch: Batch, terms: LinearTerms) -> None:
        super().__init__(model, terms.loss, params, batch)
        self._terms = terms
        self._theta = jnp.append(params["weight"], params["bias"])

    @cached_property
    def present(self) -> Array | None:
        return self._terms.present

    @cached_property
    def _slopes(self) -> Array:
        return self._terms.kernel.gradients(self._theta)

    @cached_property
    def values(self) -> Array:
        values = self._terms.kernel.values(jax.lax.stop_gradient(self._theta))
        return _with_slopes(fill_absent(values, self.present), self._theta, self._slopes)

    @cached_property
    def gradients(self) -> Params:
        return {"weight": self._slopes[:, :-1], "bias": self._slopes[:, -1]}

    @cached_property
    def irm_derivatives(self) -> tuple[Array, Array]:
        return (self._slopes * self._theta).sum(axis=-1), self._slopes[:, -1]

    @cached_property
    def output_moments(self) -> tuple[Array, Array]:
        spread = symmetric_product(self._terms.input_covariance, self._theta)
        mean = (self._terms.input_mean * self._theta).sum(axis=-1, keepdims=True)
        return mean, (spread * self._theta).sum(axis=-1, keepdims=True)


@jax.custom_jvp
def _with_slopes(values: Array, theta: Array, slopes: Array) -> Array:
    """`values[E]`, with `slopes[E, D + 1]` as their derivative by theta.

    Training then computes each g_e once, and R_e itself only if something reads it.
    """
    return values


@_with_slopes.defjvp
def _(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    return _with_slopes(*primals), tangents[0] + (primals[2] * tangents[1]).sum(axis=-1)
