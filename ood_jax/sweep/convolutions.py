"""Keeps convolutions on XLA's fast CPU kernels.

Those take only channels-last operands. XLA transposes others to fit, but not inside a loop, where
the gradient of a convolution then runs 30 times slower. So the transposes are written out here.
A kernel's gradient sums over all images at once, and is up to three times as fast in parts.
An odd number of channels, such as an image's three, is up to nine times as slow as one more.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# More groups than this are a depthwise layer, which XLA should see whole.
_MAX_SPLIT_GROUPS = 16
# Products to sum at once in a kernel's gradient, so that their operands stay in the cache.
_TERMS_AT_ONCE = 512


def rule(mlir: Any) -> Any:
    """A CPU lowering of `lax.conv_general_dilated_p`."""
    primitive = lax.conv_general_dilated_p

    def lower(context: Any, *operands: Any, **params: Any) -> Any:
        given = params["dimension_numbers"]
        x, kernel = (operand.shape for operand in context.avals_in)
        is_changed = _is_split(params) or _is_padded(x[given.lhs_spec[1]], params)
        is_changed |= math.prod(kernel[:-2]) > math.prod(x[1:-1])
        if given == _channels_last(given) and not is_changed:
            usual = mlir._platform_specific_lowerings["cpu"][primitive].rule
            return usual(context, *operands, **params)
        return mlir.lower_fun(lambda x, w: _convolve(x, w, params), False)(context, *operands)

    return lower


def _convolve(x: Array, kernel: Array, params: dict[str, Any]) -> Array:
    of_x, of_kernel, of_result = given = params["dimension_numbers"]
    x = x.transpose(of_x[0], *of_x[2:], of_x[1])
    kernel = kernel.transpose(*of_kernel[2:], of_kernel[1], of_kernel[0])
    params = {**params, "dimension_numbers": _channels_last(given)}
    pieces = [(x, kernel)]
    if _is_split(params):
        by_batch, by_feature = params["batch_group_count"], params["feature_group_count"]
        groups = by_batch * by_feature
        inputs = jnp.split(x, groups, axis=0 if by_batch > 1 else -1)
        pieces = list(zip(inputs, jnp.split(kernel, groups, axis=-1), strict=True))
        params |= {"batch_group_count": 1, "feature_group_count": 1}
    results = [_in_parts(*piece, params) for piece in pieces]
    order = np.argsort([of_result[0], *of_result[2:], of_result[1]])
    return jnp.concatenate(results, axis=-1).transpose(order.tolist())


def _in_parts(x: Array, kernel: Array, params: dict[str, Any]) -> Array:
    """A channels-last convolution, summed over a few channels at a time if its window is large."""
    window, channels = math.prod(kernel.shape[:-2]), kernel.shape[-2]
    if window > math.prod(x.shape[1:-1]):
        # XLA would swap the operands, as for a 3x3 layer on a 2x2 map, and lose the layout.
        spaces = zip(params["padding"], params["lhs_dilation"], strict=True)
        gaps = [(0, 0, 0), *((*ends, spread - 1) for ends, spread in spaces), (0, 0, 0)]
        x = lax.optimization_barrier(lax.pad(x, jnp.zeros((), x.dtype), gaps))
        params = params | {"padding": ((0, 0),) * (x.ndim - 2), "lhs_dilation": (1,) * (x.ndim - 2)}
    size = max(_TERMS_AT_ONCE // max(window, 1), 2)
    is_grouped = params["batch_group_count"] * params["feature_group_count"] > 1
    # Only in a kernel's gradient does the window cover much of the image. Its channels are images.
    covers = 2 * window * math.prod(params["rhs_dilation"]) > math.prod(x.shape[1:-1])
    if is_grouped or not covers or window < 32 or channels < 2 * size:
        if _is_padded(channels, params):
            x = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, 1)])
            kernel = jnp.pad(kernel, [(0, 0)] * (x.ndim - 2) + [(0, 1), (0, 0)])
        return lax.conv_general_dilated_p.bind(x, kernel, **params)

    def blocks(rows: Array) -> Array:
        rows = jnp.pad(rows, [(0, -channels % size)] + [(0, 0)] * (rows.ndim - 1))
        return rows.reshape(-1, size, *rows.shape[1:])

    def part(rows: Array, slopes: Array) -> Array:
        operands = rows.swapaxes(0, -1), jnp.moveaxis(slopes, 0, -2)
        return lax.conv_general_dilated_p.bind(*operands, **params)

    pairs = blocks(x.swapaxes(0, -1)), blocks(jnp.moveaxis(kernel, -2, 0))
    zeros = jnp.zeros_like(jax.eval_shape(part, pairs[0][0], pairs[1][0]))
    return lax.scan(lambda total, pair: (total + part(*pair), None), zeros, pairs)[0]


def _is_padded(channels: int, params: dict[str, Any]) -> bool:
    is_plain = params["batch_group_count"] * params["feature_group_count"] == 1
    return is_plain and channels in range(3, 128, 2)


def _is_split(params: dict[str, Any]) -> bool:
    """Whether it has a few groups, as `vmap` over environments makes."""
    return 1 < params["batch_group_count"] * params["feature_group_count"] <= _MAX_SPLIT_GROUPS


def _channels_last(like: lax.ConvDimensionNumbers) -> lax.ConvDimensionNumbers:
    last = len(like.lhs_spec) - 1
    images = (0, last, *range(1, last))
    return lax.ConvDimensionNumbers(images, (last, last - 1, *range(last - 1)), images)
