"""Squared error from second moments, so that a step never reads the rows."""

import functools
import operator
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

# Up to this size, a sum of columns that XLA fuses beats a call to a matrix product.
_MAX_UNROLLED = 24


class NormalEquations(struct.PyTreeNode):
    """R_e = theta' A_e theta - 2 b_e' theta + c_e, where [[A, b], [b', c]] = mean (x, 1, y)^2."""

    quadratic: Array  # A, [E, D + 1, D + 1]
    linear: Array  # b, [E, D + 1]
    constant: Array  # c, [E]

    @classmethod
    def of(cls, inputs: Array, y: Array, counts: Array) -> Self:
        """From inputs[E, N, D + 1] and y[E, N], which are zero on padding."""
        moments = second_moments(jnp.concatenate([inputs, y[..., None]], axis=-1), counts)
        return cls(moments[:, :-1, :-1], moments[:, -1, :-1], moments[:, -1, -1])

    def values(self, theta: Array) -> Array:
        """R_e, [E]."""
        inner = symmetric_product(self.quadratic, theta) - 2 * self.linear
        # Rounding can take a perfect fit below zero.
        return jnp.maximum((inner * theta).sum(axis=-1) + self.constant, 0)

    def gradients(self, theta: Array) -> Array:
        """g_e = 2 (A_e theta - b_e), [E, D + 1]."""
        return 2 * (symmetric_product(self.quadratic, theta) - self.linear)


def second_moments(rows: Array, counts: Array) -> Array:
    """sum_n r_en r_en' / counts_e: [E, N, K] -> [E, K, K]."""
    return jnp.einsum("eni,enj->eij", rows, rows, precision="highest") / counts[:, None, None]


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
