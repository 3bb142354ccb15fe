"""The logistic loss's gradient as one GPU kernel, which reads each row once and stores no logit.

XLA stores the result of every matrix product, and here the logits of all runs are larger than the
rows. Written as a sum of columns inside one reduction with K results, the same arithmetic stays in
registers. Float32 products do not use the tensor cores, so none are given up.

Autodiff would take that reduction apart, so it is a primitive. With vectors v_1 ... v_m, it gives

    sum_n sigmoid^(m)(u_n . theta) (u_n . v_1) ... (u_n . v_m) u_n,

which is the derivative of order m + 1 of sum_n softplus(u_n . theta) along them. Derivatives are
symmetric, so its own derivatives and transposes are the same primitive on other vectors.

Its operands are the K columns of the rows, each [E, B, n], and then theta and the vectors of the R
runs that share those rows, each [E, R, K]. Its result is [E, R, K].
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

# A thread holds a few numbers for each column, and compiling takes time in proportion.
MAX_COLUMNS = 24
# The most rows that XLA gives to one warp. The next warps take the next runs on the same rows, and
# so find them in their core's own cache.
_BLOCK = 512
_WARP = 32


def in_blocks(rows: Array) -> Array:
    """rows[E, K, N] as [E, K, B, n], in blocks of equal length that end with rows of zeros."""
    blocks = max(math.ceil(rows.shape[-1] / _BLOCK), 1)
    length = _WARP * math.ceil(rows.shape[-1] / (blocks * _WARP))
    padded = jnp.pad(rows, ((0, 0), (0, 0), (0, blocks * length - rows.shape[-1])))
    return padded.reshape(*rows.shape[:2], blocks, length)


def sigmoid_sums(columns: Sequence[Array], theta: Array) -> Array:
    """sum_n sigmoid(u_n . theta) u_n, [E, K], for theta[K] and the K columns of `in_blocks`."""
    dtype = jnp.result_type(*columns, theta)
    each = jnp.broadcast_to(theta, (len(columns[0]), 1, len(theta)))
    return _sums_p.bind(*(one.astype(dtype) for one in (*columns, each)))[:, 0]


def _width(operands: Sequence[Any]) -> int:
    return jax.typeof(operands[-1]).shape[-1]


def _weighted_columns(*operands: Array) -> list[Array]:
    """Each row's weight in the sum, and then the columns, all [E, B, R, n]."""
    columns = [column[:, :, None] for column in operands[: _width(operands)]]
    theta, *vectors = operands[len(columns) :]

    def along(vector: Array) -> Array:
        parts = (u * vector[:, None, :, k, None] for k, u in enumerate(columns))
        return functools.reduce(operator.add, parts)

    function: Callable[[Array], Array] = jax.nn.sigmoid
    for _ in vectors:
        function = functools.partial(_slope, function)
    weights = functools.reduce(operator.mul, map(along, vectors), function(along(theta)))
    return jnp.broadcast_arrays(weights, *columns)


def _slope(function: Callable[[Array], Array], z: Array) -> Array:
    return jax.jvp(function, (z,), (jnp.ones_like(z),))[1]


def _add(left: list[Array], right: list[Array]) -> list[Array]:
    """The sum of two vectors that are each given as (weight, *values), with a weight of 1."""
    values = (left[0] * a + right[0] * b for a, b in zip(left[1:], right[1:], strict=True))
    return [jnp.ones_like(left[0]), *values]


def _sums(*operands: Array) -> Array:
    columns, vectors = operands[: _width(operands)], operands[_width(operands) :]
    if len(vectors) > 1:
        # Or XLA would store the gradient's sigmoids for this pass, instead of making them anew.
        vectors = lax.optimization_barrier(vectors)
    # Given weighted columns, XLA would expect to compute each weight K times, and so store them.
    terms = _weighted_columns(*columns, *vectors)
    nothing = [jnp.array(at == 0, one.dtype) for at, one in enumerate(terms)]
    # With a single axis of results, XLA cannot choose an order that it must then transpose.
    sums = lax.reduce([lax.collapse(one, 0, 3) for one in terms], nothing, _add, (1,))
    weight, *values = (one.reshape(terms[0].shape[:3]) for one in sums)
    return (weight[..., None] * jnp.stack(values, axis=-1)).sum(axis=1)


def _plain_sums(*operands: Array) -> Array:
    weights, *columns = _weighted_columns(*operands)
    return (weights[..., None] * jnp.stack(columns, axis=-1)).sum(axis=(1, 3))


def _jvp(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    width = _width(primals)
    moving = [at for at, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    if moving[0] < width:  # No method differentiates by the rows, so that is left to autodiff.
        return jax.jvp(_plain_sums, [*primals], [*map(ad.instantiate_zeros, tangents)])

    def change(position: int) -> Array:
        """A change of theta adds a vector, and a change of a vector takes its place."""
        kept = (one for at, one in enumerate(primals) if at != position or at == width)
        return _sums_p.bind(*kept, tangents[position])

    return _sums_p.bind(*primals), functools.reduce(operator.add, map(change, moving))


def _transpose(cotangent: Any, *operands: Any) -> list[Array | None]:
    known = [one for one in operands if not ad.is_undefined_primal(one)]
    result = _sums_p.bind(*known, ad.instantiate_zeros(cotangent))
    return [result if ad.is_undefined_primal(one) else None for one in operands]


def _batch(operands: tuple[Array, ...], axes: tuple[int | None, ...]) -> tuple[Array, int]:
    """Runs that share their rows join the axis R. Other rows count as further environments."""
    pairs = [*zip(operands, axes, strict=True)]
    size = next(one.shape[axis] for one, axis in pairs if axis is not None)
    leading = [batching.bdim_at_front(one, axis, size) for one, axis in pairs]
    width = _width(leading)
    if any(axis is not None for axis in axes[:width]):
        result = _sums_p.bind(*(lax.collapse(one, 0, 2) for one in leading))
        return result.reshape(leading[-1].shape), 0
    vectors = [vector.swapaxes(0, 1) for vector in leading[width:]]
    result = _sums_p.bind(*operands[:width], *(lax.collapse(one, 1, 3) for one in vectors))
    return result.reshape(vectors[0].shape), 1


_sums_p = core.Primitive("sigmoid_sums")
_sums_p.def_impl(_sums)
_sums_p.def_abstract_eval(lambda *types: types[-1].update(weak_type=False))
mlir.register_lowering(_sums_p, mlir.lower_fun(_sums, multiple_results=False))
ad.primitive_jvps[_sums_p] = _jvp
ad.primitive_transposes[_sums_p] = _transpose
batching.primitive_batchers[_sums_p] = _batch
