"""Keeps convolutions on XLA's fast CPU kernels.

Those take only channels-last operands. XLA transposes others to fit, but not inside a loop, where
the gradient of a convolution then runs 30 times slower. So the transposes are written out here.
A kernel's gradient sums over all images at once, and is up to three times as fast in parts.
An odd number of channels, such as an image's three, is up to nine times as slow as one more.
The gradient of a strided layer's input multiplies mostly by zeros. `blocks` avoids that, and where
it does not apply, the gradient is split into phases.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import mlir

from ood_jax.cpu import blocks, winograd

# More groups than this are a depthwise layer, which XLA should see whole.
_MAX_SPLIT_GROUPS = 16
# Products to sum at once in a kernel's gradient, so that their operands stay in the cache.
_TERMS_AT_ONCE = 512
# Each phase is compiled apart.
_MAX_PHASES = 9
# Where `blocks.kernel_gradient` pays. It copies its windows tap by tap.
_MOST_NARROW_CHANNELS, _MAX_TAPS, _FEWEST_PIXELS = 24, 9, 1024


def rule(repeats: int, context: Any, *operands: Any, **params: Any) -> Any:
    """A CPU lowering of `lax.conv_general_dilated_p`, which may run `repeats` times on a batch."""
    given = params["dimension_numbers"]
    x, kernel = (operand.shape for operand in context.avals_in)
    is_changed = _is_split(params) or _is_padded(x[given.lhs_spec[1]], params)
    is_changed |= _has_phases(params) or _is_cropped(params)
    is_changed |= math.prod(kernel[:-2]) > math.prod(x[1:-1])
    # A loop over images would undo the split of a batch over devices.
    may_loop = not context.avals_in[0].sharding.mesh.auto_axes
    if may_loop and (by_tiles := _by_tiles(params, repeats, *context.avals_in, *context.avals_out)):
        return mlir.lower_fun(by_tiles, False)(context, *operands)
    in_blocks = may_loop and _in_blocks(params, *context.avals_in, *context.avals_out)
    if given == _channels_last(given) and not (is_changed or in_blocks):
        usual = mlir._platform_specific_lowerings["cpu"][lax.conv_general_dilated_p].rule
        return usual(context, *operands, **params)
    method = in_blocks or _whole
    return mlir.lower_fun(lambda x, w: _convolve(x, w, params, method), False)(context, *operands)


def _by_tiles(
    params: dict[str, Any], repeats: int, x: Any, kernel: Any, result: Any
) -> Callable | None:
    """Winograd's form for operands of these types, if it applies and pays."""
    of_x, of_kernel, of_result = params["dimension_numbers"]
    factors = [params["batch_group_count"], params["feature_group_count"]]
    factors += [*params["window_strides"], *params["lhs_dilation"], *params["rhs_dilation"]]
    padding, is_float = params["padding"], {x.dtype, result.dtype} == {np.dtype("float32")}
    if len(padding) != 2 or math.prod(factors) > 1 or np.min(padding) < 0 or not is_float:
        return None
    outputs, inputs, *window = (kernel.shape[axis] for axis in of_kernel)
    images, _, *sides = (result.shape[axis] for axis in of_result)

    def laid_out(array: Array, first: int, last: int, *spatial: int) -> Array:
        return array.transpose(first, *spatial, last)

    def forward(x: Array, kernel: Array) -> Array:
        kernel = kernel.transpose(*of_kernel[2:], of_kernel[1], of_kernel[0])
        y = winograd.convolve(laid_out(x, *of_x), kernel, padding)
        return y.transpose(0, 3, 1, 2).transpose(np.argsort(of_result).tolist())

    def backward(x: Array, slopes: Array) -> Array:
        # The sum over a kernel's channels is here the sum over images.
        x = laid_out(x, of_x[1], of_x[0], *of_x[2:])
        slopes = laid_out(slopes, of_kernel[1], of_kernel[0], *of_kernel[2:])
        y = winograd.kernel_gradient(x, slopes, padding)
        return y.transpose(2, 3, 0, 1).transpose(np.argsort(of_result).tolist())

    if window == [3, 3] and winograd.pays(images, sides, inputs, outputs, repeats):
        return forward
    return backward if sides == [3, 3] and winograd.pays(inputs, window, images, outputs) else None


def _in_blocks(params: dict[str, Any], x: Any, kernel: Any, result: Any) -> Callable | None:
    """A channels-last method from `blocks` for operands of these types, if one applies and pays."""
    _, of_kernel, of_result = params["dimension_numbers"]
    outputs, inputs, *window = (kernel.shape[axis] for axis in of_kernel)
    images, _, *sides = (result.shape[axis] for axis in of_result)
    is_plain = params["batch_group_count"] * params["feature_group_count"] == 1
    is_plain &= {x.dtype, result.dtype} == {np.dtype("float32")} and len(window) == 2
    if not (is_plain and x.size and kernel.size and result.size):
        return None
    if math.prod(window) > math.prod(sides):  # A kernel's gradient, whose window is the slopes.
        is_dense = math.prod((*params["lhs_dilation"], *params["rhs_dilation"])) == 1
        is_narrow = min(images, outputs) <= _MOST_NARROW_CHANNELS and math.prod(sides) <= _MAX_TAPS
        is_large = inputs * math.prod(window) >= _FEWEST_PIXELS
        has_plain_taps = math.prod((*params["lhs_dilation"], *params["window_strides"])) == 1
        if is_large and has_plain_taps and not is_dense:
            return blocks.strided_kernel_gradient
        return blocks.kernel_gradient if is_dense and is_narrow and is_large else None
    if _has_phases(params):
        return blocks.scattered
    size = blocks.images_at_once(images, math.prod(sides), math.prod(window) * inputs)
    if size == images or math.prod(window) == 1:
        return None
    return lambda x, kernel, own: blocks.mapped(lambda few: _in_parts(few, kernel, own), x, size)


def _convolve(x: Array, kernel: Array, params: dict[str, Any], method: Callable) -> Array:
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
    results = [method(*two, params) for two in pieces]
    order = np.argsort([of_result[0], *of_result[2:], of_result[1]])
    return jnp.concatenate(results, axis=-1).transpose(order.tolist())


def _whole(x: Array, kernel: Array, params: dict[str, Any]) -> Array:
    return (_by_phase if _has_phases(params) else _in_parts)(x, kernel, params)


def _by_phase(x: Array, kernel: Array, params: dict[str, Any]) -> Array:
    """A channels-last convolution of x with d - 1 zeros between its pixels.

    Every d-th output meets x with every d-th tap only, which is a plain convolution.
    """
    whole = jax.eval_shape(lambda: lax.conv_general_dilated_p.bind(x, kernel, **params))
    spreads, sizes = params["lhs_dilation"], whole.shape[1:-1]
    counts = [-(-size // spread) for size, spread in zip(sizes, spreads, strict=True)]
    phases = []
    for phase in itertools.product(*map(range, spreads)):
        taps, padding = kernel, []
        for axis, spread in enumerate(spreads):
            before, first = divmod(params["padding"][axis][0] - phase[axis], spread)
            taps = taps[(slice(None),) * axis + (slice(first, None, spread),)]
            after = counts[axis] + taps.shape[axis] - 1 - x.shape[axis + 1] - before
            padding.append((before, after))
        plain = params | {"padding": tuple(padding), "lhs_dilation": (1,) * len(spreads)}
        shape = len(x), *counts, whole.shape[-1]
        phases.append(_in_parts(x, taps, plain) if taps.size else jnp.zeros(shape, whole.dtype))
    for axis in reversed(range(len(spreads))):
        runs = range(0, len(phases), spreads[axis])
        phases = [_interleaved(phases[i : i + spreads[axis]], axis + 1) for i in runs]
    return phases[0][(slice(None), *map(slice, sizes))]


def _interleaved(parts: list[Array], axis: int) -> Array:
    return lax.collapse(jnp.stack(parts, axis + 1), axis, axis + 2)


def _has_phases(params: dict[str, Any]) -> bool:
    is_plain = math.prod((*params["window_strides"], *params["rhs_dilation"])) == 1
    is_plain &= params["batch_group_count"] == 1
    return is_plain and 1 < math.prod(params["lhs_dilation"]) <= _MAX_PHASES


def _in_parts(x: Array, kernel: Array, params: dict[str, Any]) -> Array:
    """A channels-last convolution, summed over a few channels at a time if its window is large."""
    window, channels = math.prod(kernel.shape[:-2]), kernel.shape[-2]
    # With a 3x3 layer on a 2x2 map, XLA would swap the operands and lose the layout.
    if window > math.prod(x.shape[1:-1]) or _is_cropped(params):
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

    def part(rows: Array, slopes: Array) -> Array:
        operands = rows.swapaxes(0, -1), jnp.moveaxis(slopes, 0, -2)
        return lax.conv_general_dilated_p.bind(*operands, **params)

    return blocks.summed(part, (x.swapaxes(0, -1), jnp.moveaxis(kernel, -2, 0)), size)


def _is_cropped(params: dict[str, Any]) -> bool:
    """Whether padding cuts off the start, for which jaxlib 0.10.2 can give wrong values."""
    return any(before < 0 for before, _ in params["padding"])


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
