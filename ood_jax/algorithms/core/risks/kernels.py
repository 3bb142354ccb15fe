"""A linear model's risks and gradients in closed form, for the squared and the logistic loss.

The first needs only second moments, so a step never reads the rows. For the second, `vmap` makes
one matrix product of all the draws of a seed.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array, lax

from ood_jax.algorithms.core.risks import fused
from ood_jax.ops.fusion import FUSING, SHARING
from ood_jax.ops.masked import fill_absent
from ood_jax.ops.precision import product

# Up to this size, a sum of columns that XLA fuses beats a call to a matrix product.
_MAX_UNROLLED_COLUMNS = 24
# The Chebyshev interpolant of 2^f on [-1/2, 1/2], highest power first; relative error 1.1e-7.
_EXP2 = (0.00133908634, 0.00967603192, 0.0555035711, 0.240221075, 0.693147188, 1.00000008)
# A product per environment is fastest, but takes compile time in proportion.
_MAX_UNROLLED_ENVS = 16
# XLA multiplies by a matrix of just so many columns as it lies. It repacks any other in every step.
_PANEL_COLUMNS = 16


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
    if len(vector) > _MAX_UNROLLED_COLUMNS:
        return product(matrices, vector)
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


class SignedRows(struct.PyTreeNode):
    """With u = -(x, 1) for class 1 and (x, 1) for class 0, a row's loss is softplus(u . theta).

    So the labels leave the inner loop, and a confident row's small gradient is not the difference
    of two numbers near 1. Soft labels add a term that is linear in theta.
    """

    rows: tuple[Array, ...] | Array  # Per environment, [D + 1, N]; padding is zero.
    soft: Array  # mean (round(y) - y) (x, 1), [E, D + 1]
    counts: Array  # [E]
    present: Array | None  # [E]

    @classmethod
    def of(cls, inputs: Array, y: Array, counts: Array, present: Array | None) -> "SignedRows":
        """From inputs[E, N, D + 1] and y[E, N], which are zero on padding."""
        hard = (y > 0.5).astype(y.dtype)
        signed = (1 - 2 * hard)[..., None] * inputs
        soft = ((hard - y)[..., None] * inputs).sum(axis=1) / counts[:, None]
        rows = signed.swapaxes(1, 2)
        if FUSING.value and rows.shape[1] <= fused.MAX_COLUMNS:
            return SignedColumns(jnp.unstack(fused.in_blocks(rows), axis=1), soft, counts, present)
        if FUSING.value:
            return StackedRows(lax.collapse(fused.in_blocks(rows), 2), soft, counts, present)
        return cls(tuple(rows) if len(rows) <= _MAX_UNROLLED_ENVS else rows, soft, counts, present)

    def values(self, theta: Array) -> Array:
        """R_e, [E]."""
        totals = self._each(lambda u: (jax.nn.softplus(product(theta, u)) * abs(u[-1])).sum())
        return totals / self.counts + (self.soft * theta).sum(axis=-1)

    def gradients(self, theta: Array) -> Array:
        """g_e = mean_n sigmoid(u_n . theta) u_n + soft_e, [E, D + 1]."""
        return fill_absent(self._sums(theta) / self.counts[:, None] + self.soft, self.present)

    def _sums(self, theta: Array) -> Array:
        return self._each(lambda u: _weighted_sum(_sigmoid(product(theta, u)), u))

    def _each(self, function: Callable[[Array], Array]) -> Array:
        if isinstance(self.rows, tuple):
            return jnp.stack([function(u) for u in self.rows])
        return jax.vmap(function)(self.rows)


class SignedColumns(SignedRows):
    """The same for a GPU, whose `rows` are the D + 1 columns of `fused.in_blocks`."""

    def values(self, theta: Array) -> Array:
        logits = functools.reduce(operator.add, map(operator.mul, self.rows, theta))
        totals = (jax.nn.softplus(logits) * abs(self.rows[-1])).sum(axis=(1, 2))
        return totals / self.counts + (self.soft * theta).sum(axis=-1)

    def _sums(self, theta: Array) -> Array:
        return fused.sigmoid_sums(tuple(self.rows), theta)


class StackedRows(SignedRows):
    """The same for a GPU and many columns. `rows` are [E, D + 1, N], padded to whole blocks.

    With one theta for all environments, or other lengths, XLA would copy the rows in every step.
    """

    def _sums(self, theta: Array) -> Array:
        rows = jnp.asarray(self.rows)
        each = jnp.broadcast_to(theta, rows.shape[:2])
        return jax.vmap(lambda own, u: _weighted_sum(_sigmoid(product(own, u)), u))(each, rows)


class PanelledRows(SignedRows):
    """The same for a CPU on which runs share the rows, with a layout for each of the two products.

    `rows` are [E, D + 1, N], and `panel` is their transpose with columns of zeros, [E, N, 16].
    """

    panel: Array

    def _sums(self, theta: Array) -> Array:
        def sums(own: Array, rows: Array, panel: Array) -> Array:
            return _by_panel(_sigmoid(_by_rows(own, rows, panel)), rows, panel)

        each = jnp.broadcast_to(theta, self.soft.shape)
        return jax.vmap(sums)(each, jnp.asarray(self.rows), self.panel)


def for_shared_rows(prepared: Any) -> Any:
    """A prepared batch, with its `SignedRows` in the form that `SHARING` calls for.

    `prepare` cannot choose that form, since an experiment may keep its result in the state.
    """

    def panelled(kernel: Any) -> Any:
        if type(kernel) is not SignedRows or kernel.soft.dtype != jnp.float32:
            return kernel
        if (spare := _PANEL_COLUMNS - kernel.soft.shape[1]) < 0:
            return kernel
        rows = jnp.asarray(kernel.rows)
        panel = jnp.pad(rows.swapaxes(1, 2), ((0, 0), (0, 0), (0, spare)))
        return PanelledRows(rows, kernel.soft, kernel.counts, kernel.present, panel)

    if not SHARING.value:
        return prepared
    return jax.tree.map(panelled, prepared, is_leaf=lambda part: isinstance(part, SignedRows))


@jax.custom_jvp
def _by_rows(theta: Array, rows: Array, panel: Array) -> Array:
    return product(theta, rows)


@jax.custom_jvp
def _by_panel(weights: Array, rows: Array, panel: Array) -> Array:
    return product(weights, panel)[: len(rows)]


# Each derivative reads the other layout, so that reverse mode transposes it into the fast product.
_by_rows.defjvps(
    lambda tangent, _, theta, rows, panel: _weighted_sum(
        jnp.pad(tangent, (0, _PANEL_COLUMNS - len(rows))), panel
    ),
    lambda tangent, _, theta, rows, panel: product(theta, tangent),
    None,
)
_by_panel.defjvps(
    lambda tangent, _, weights, rows, panel: _weighted_sum(tangent, rows),
    lambda tangent, _, weights, rows, panel: _weighted_sum(weights, tangent),
    None,
)


def _weighted_sum(weights: Array, rows: Array) -> Array:
    # `weights @ rows.T` and `rows @ weights` both make XLA transpose an operand on every step.
    return lax.dot_general(weights, rows, (((0,), (1,)), ((), ())), precision="highest")


@jax.custom_jvp
def _sigmoid(z: Array) -> Array:
    if z.dtype != jnp.float32:
        return jax.nn.sigmoid(z)
    if SHARING.value:  # A choice of platform would make `vmap` transpose z.
        return _polynomial_sigmoid(z)
    return lax.platform_dependent(z, cpu=_polynomial_sigmoid, default=jax.nn.sigmoid)


_sigmoid.defjvps(lambda tangent, sigmoid, z: tangent * (sigmoid * (1 - sigmoid)))


def _polynomial_sigmoid(z: Array) -> Array:
    """1 / (1 + 2^t) for t = -z log2(e), in fewer instructions than XLA's exp takes on a CPU."""
    # Stopping at 2^-64 keeps the products that follow clear of denormal numbers.
    t = jnp.clip(z * -math.log2(math.e), -64, 64)
    whole = lax.round(t, lax.RoundingMethod.TO_NEAREST_EVEN)
    fraction = t - whole
    # Starting from an array of the constant would make `vmap` transpose the other operand.
    power = _EXP2[0] * fraction + _EXP2[1]
    for coefficient in _EXP2[2:]:
        power = power * fraction + coefficient
    # Adding 2^23 + 127 leaves the biased exponent of 2^whole in the low bits.
    exponent = lax.bitcast_convert_type(whole + (2.0**23 + 127), jnp.int32) << 23
    return 1 / (1 + power * lax.bitcast_convert_type(exponent, jnp.float32))
