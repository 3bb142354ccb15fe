"""The logistic loss in closed form. Under `vmap`, the draws of a seed make one matrix product."""

import math
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array, lax

from ood_jax.ops.masked import fill_absent

# The Chebyshev interpolant of 2^f on [-1/2, 1/2], highest power first; relative error 1.1e-7.
_EXP2 = (0.00133908634, 0.00967603192, 0.0555035711, 0.240221075, 0.693147188, 1.00000008)
# A product per environment is fastest, but takes compile time in proportion.
_MAX_UNROLLED = 16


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
    def of(cls, inputs: Array, y: Array, counts: Array, present: Array | None) -> Self:
        """From inputs[E, N, D + 1] and y[E, N], which are zero on padding."""
        hard = (y > 0.5).astype(y.dtype)
        signed = (1 - 2 * hard)[..., None] * inputs
        soft = ((hard - y)[..., None] * inputs).sum(axis=1) / counts[:, None]
        rows = signed.swapaxes(1, 2)
        return cls(tuple(rows) if len(rows) <= _MAX_UNROLLED else rows, soft, counts, present)

    def values(self, theta: Array) -> Array:
        """R_e, [E]."""
        totals = self._each(lambda u: (jax.nn.softplus(_matmul(theta, u)) * abs(u[-1])).sum())
        return totals / self.counts + (self.soft * theta).sum(axis=-1)

    def gradients(self, theta: Array) -> Array:
        """g_e = mean_n sigmoid(u_n . theta) u_n + soft_e, [E, D + 1]."""
        totals = self._each(lambda u: _weighted_sum(_sigmoid(_matmul(theta, u)), u))
        return fill_absent(totals / self.counts[:, None] + self.soft, self.present)

    def _each(self, function: Callable[[Array], Array]) -> Array:
        if isinstance(self.rows, tuple):
            return jnp.stack([function(u) for u in self.rows])
        return jax.vmap(function)(self.rows)


def _matmul(vector: Array, matrix: Array) -> Array:
    return jnp.matmul(vector, matrix, precision="highest")


def _weighted_sum(weights: Array, rows: Array) -> Array:
    # `weights @ rows.T` and `rows @ weights` both make XLA transpose an operand on every step.
    return lax.dot_general(weights, rows, (((0,), (1,)), ((), ())), precision="highest")


@jax.custom_jvp
def _sigmoid(z: Array) -> Array:
    if z.dtype != jnp.float32:
        return jax.nn.sigmoid(z)
    return lax.platform_dependent(z, cpu=_polynomial_sigmoid, default=jax.nn.sigmoid)


_sigmoid.defjvps(lambda tangent, sigmoid, z: tangent * (sigmoid * (1 - sigmoid)))


def _polynomial_sigmoid(z: Array) -> Array:
    """1 / (1 + 2^t) for t = -z log2(e), in fewer instructions than XLA's exp takes on a CPU."""
    # Stopping at 2^-64 keeps the products that follow clear of denormal numbers.
    t = jnp.clip(z * -math.log2(math.e), -64, 64)
    whole = lax.round(t, lax.RoundingMethod.TO_NEAREST_EVEN)
    fraction = t - whole
    power = jnp.full_like(z, _EXP2[0])
    for coefficient in _EXP2[1:]:
        power = power * fraction + coefficient
    # Adding 2^23 + 127 leaves the biased exponent of 2^whole in the low bits.
    exponent = lax.bitcast_convert_type(whole + (2.0**23 + 127), jnp.int32) << 23
    return 1 / (1 + power * lax.bitcast_convert_type(exponent, jnp.float32))
