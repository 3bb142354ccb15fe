"""Squared error from second moments, so that a step never reads the rows."""

import functools
import operator
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from ood_jax.ops.masked import fill_absent

# Up to this size, a sum of columns that XLA fuses beats a call to a matrix product.
_MAX_UNROLLED = 24


class NormalEquations(struct.PyTreeNode):
    """The moments of (x, 1, y) in each environment."""

    quadratic: Array  # A = mean (x, 1)(x, 1)', [E, D + 1, D + 1]
    linear: Array  # b = mean y (x, 1), [E, D + 1]
    mean: Array  # m, [E, D + 2]
    covariance: Array  # C, [E, D + 2, D + 2]

    @classmethod
    def of(cls, inputs: Array, y: Array, counts: Array, present: Array | None) -> Self:
        """From inputs[E, N, D + 1] and y[E, N], which are zero on padding."""
        rows = jnp.concatenate([inputs, y[..., None]], axis=-1)
        mean, covariance = centred_moments(rows, inputs[..., -1], counts)
        moments = covariance + mean[:, :, None] * mean[:, None, :]
        # g_e is linear in these, so an absent environment gets the others' mean at no cost a step.
        moments = fill_absent(moments, present)
        return cls(moments[:, :-1, :-1], moments[:, -1, :-1], mean, covariance)

    def values(self, theta: Array) -> Array:
        """R_e = v' C_e v + (m_e . v)^2 with v = (theta, -1), [E]. A large offset cancels early."""
        v = jnp.append(theta, -1)
        variance = (symmetric_product(self.covariance, v) * v).sum(axis=-1)
        # Rounding can take a perfect fit below zero.
        return jnp.maximum(variance, 0) + (self.mean * v).sum(axis=-1) ** 2

    def gradients(self, theta: Array) -> Array:
        """g_e = 2 (A_e theta - b_e), [E, D + 1]."""
        return 2 * (symmetric_product(self.quadratic, theta) - self.linear)


def centred_moments(rows: Array, is_real: Array, counts: Array) -> tuple[Array, Array]:
    """The mean [E, K] and covariance [E, K, K] (ddof 0) of rows[E, N, K] that are 0 on padding."""
    mean = rows.sum(axis=1) / counts[:, None]
    centred = rows - is_real[..., None] * mean[:, None]
    products = jnp.einsum("eni,enj->eij", centred, centred, precision="highest")
    return mean, products / counts[:, None, None]


def symmetric_product(matrices: Array, vector: Array) -> Array:
    """M_e v for symmetric matrices [E, K, K] and a vector [K]: [E, K]."""
    if len(vector) > _MAX_UNROLLED:
        return jnp.matmul(matrices, vector, precision="highest")
    return _sum_of_columns(matrices, jnp.broadcast_to(vector, matrices.shape[:2]))


@jax.custom_jvp
def _sum_of_columns(matrices: Array, vectors: Array) -> Array:
    terms = (matrices[:, k] * vectors[:, k, None] for k in range(vectors.shape[1]))
    return functools.reduce(operator.add, terms)


def _by_vectors(tangent: Array, _: Array, matrices: Array, vectors: Array) -> Array:
    # Written row by row, so that reverse mode transposes it into the same sum of columns.
    rows = [(matrices[:, k] * tangent).sum(axis=-1) for k in range(vectors.shape[1])]
    return jnp.stack(rows, axis=-1)


_sum_of_columns.defjvps(lambda tangent, _, __, v: _sum_of_columns(tangent, v), _by_vectors)
