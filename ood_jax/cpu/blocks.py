"""Channels-last convolutions on a few images at a time, so that their windows stay in the cache.

XLA copies every window of the whole batch before it multiplies any. A strided layer's input
gradient needs no windows: it is one product, whose rows are added into place.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ood_jax.cpu import apart
from ood_jax.divisors import largest_divisor

# Counts of the windows' values. A loop copies its operands, which does not pay for a small batch.
_VALUES_AT_ONCE, _FEWEST_VALUES = 2**17, 2**21
# Each block packs the kernel anew.
_FEWEST_PIXELS = 512
_PIXELS_AT_ONCE, _WINDOWS_AT_ONCE = 800, 512  # In a kernel's gradient.


def images_at_once(images: int, pixels: int, window: int) -> int:
    """A divisor of `images`, each of which has `pixels` windows of `window` values."""
    if images * pixels * window < _FEWEST_VALUES:
        return images
    least = max(_VALUES_AT_ONCE // (pixels * window), -(-_FEWEST_PIXELS // pixels), 1)
    return next((size for size in range(least, images) if images % size == 0), images)


def mapped(function: Callable[[Array], Array], x: Array, size: int) -> Array:
    """The function's results for blocks of `size` images, which must divide their number."""
    if size == len(x):
        return function(x)
    function = jax.jit(function)  # Traced once.
    like = jax.eval_shape(function, x[:size])

    # With `lax.map`, XLA would compute x again for each shape that it is cut into.
    def fill(index: Array, results: Array) -> Array:
        result = function(lax.dynamic_slice_in_dim(x, index * size, size))
        return lax.dynamic_update_slice_in_dim(results, result, index * size, 0)

    return lax.fori_loop(0, len(x) // size, fill, jnp.zeros((len(x), *like.shape[1:]), like.dtype))


def summed(function: Callable[..., Any], arrays: tuple[Array, ...], size: int) -> Any:
    """The sum of a function of blocks of this many images. Images of zeros fill the last."""
    arrays = tuple(jnp.pad(x, [(0, -len(x) % size)] + [(0, 0)] * (x.ndim - 1)) for x in arrays)
    function = jax.jit(function)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *(x[:size] for x in arrays)))

    def add(index: Array, total: Any) -> Any:
        part = function(*(lax.dynamic_slice_in_dim(x, index * size, size) for x in arrays))
        return jax.tree.map(jnp.add, total, part)

    return lax.fori_loop(0, len(arrays[0]) // size, add, zeros)


def scattered(x: Array, kernel: Array, params: dict[str, Any]) -> Array:
    """x[N, H, W, I], with zeros between its pixels, and kernel[h, w, I, O], at a stride of 1."""
    (images, *sides, inputs), (*window, _, outputs) = x.shape, kernel.shape
    spreads = params["lhs_dilation"]
    height, width = (np.subtract(sides, 1) * spreads + window).tolist()
    ends = [(a - k + 1, b - k + 1, 0) for (a, b), k in zip(params["padding"], window, strict=True)]
    taps = kernel[::-1, ::-1].transpose(2, 0, 1, 3).reshape(inputs, -1)
    size = images_at_once(images, math.prod(sides), taps.shape[1])
    corners = _corners(size, sides, spreads, height, outputs)
    numbers = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))

    def block(x: Array) -> Array:
        windows = (x.reshape(-1, inputs) @ taps).reshape(len(corners), window[0], -1)
        zeros = jnp.zeros((size * height, width * outputs), x.dtype)
        whole = lax.scatter_add(zeros, corners, windows, numbers, mode="promise_in_bounds")
        whole = whole.reshape(size, height, width, outputs)
        return lax.pad(whole, jnp.zeros((), x.dtype), [(0, 0, 0), *ends, (0, 0, 0)])

    return mapped(block, x, size)


def kernel_gradient(x: Array, slopes: Array, params: dict[str, Any]) -> Array:
    """That of a layer of stride 1, [I, h, w, O], from x[I, H, W, N] and slopes[H', W', N, O].

    It is one product for each block of images: the windows of the operand with fewer channels, by
    the other operand. XLA's convolution is up to seven times as slow on so few channels.
    """
    x, slopes = x.swapaxes(0, -1), jnp.moveaxis(slopes, 2, 0)
    dilation, (before, after) = params["window_strides"], np.transpose(params["padding"])
    reach = np.array(x.shape[1:3]) + before + after - slopes.shape[1:3]
    taps = reach // dilation + 1
    corners = np.indices(taps).reshape(2, -1).T * dilation
    is_swapped = slopes.shape[-1] < x.shape[-1]
    if is_swapped:  # Then each pixel of x meets the slopes of the windows that hold it.
        x, slopes, corners = slopes, x, reach - corners
        before, after = reach - before, reach - after
    ends = [(0, 0, 0)] * 2 + [(int(a), int(b), 0) for a, b in zip(before, after, strict=True)]
    _, height, width, channels = slopes.shape

    def block(narrow: Array, wide: Array) -> Array:
        planes = apart(lambda one: one.transpose(3, 0, 1, 2), narrow)
        planes = lax.pad(planes, jnp.zeros((), planes.dtype), ends)
        windows = jnp.stack([planes[..., i : i + height, j : j + width] for i, j in corners])
        return windows.reshape(len(corners) * len(planes), -1) @ wide.reshape(-1, channels)

    size = largest_divisor(len(x), _PIXELS_AT_ONCE // (height * width))
    total = summed(block, (x, slopes), size).reshape(*taps, -1, channels)
    return total.transpose(3, 0, 1, 2) if is_swapped else total.transpose(2, 0, 1, 3)


def strided_kernel_gradient(x: Array, slopes: Array, params: dict[str, Any]) -> Array:
    """That of a strided layer, [I, h, w, O], from x[I, H, W, N] and slopes[H', W', N, O].

    It is one product for each block of images: the slopes, by the windows that `scattered` adds to.
    """
    x, slopes = x.swapaxes(0, -1), jnp.moveaxis(slopes, 2, 0)
    (down, across), inputs = params["rhs_dilation"], x.shape[-1]
    images, *sides, outputs = slopes.shape
    height, width = (x.shape[1:3] + np.sum(params["padding"], axis=1)).tolist()
    window = height - (sides[0] - 1) * down, width - (sides[1] - 1) * across
    ends = [(0, 0, 0), *((before, after, 0) for before, after in params["padding"]), (0, 0, 0)]
    parts = -(-images // max(_WINDOWS_AT_ONCE // math.prod(sides), 1))
    size = -(-images // parts)
    corners = _corners(size, sides, (down, across), height, inputs)
    numbers, runs = lax.GatherDimensionNumbers((1, 2), (), (0, 1)), (window[0], window[1] * inputs)

    def block(x: Array, slopes: Array) -> Array:
        whole = apart(lambda one: lax.pad(one, jnp.zeros((), one.dtype), ends), x)
        whole = whole.reshape(size * height, width * inputs)
        windows = lax.gather(whole, corners, numbers, runs, mode="promise_in_bounds")
        operands = slopes.reshape(-1, outputs), windows.reshape(len(corners), -1)
        return lax.dot_general(*operands, (((0,), (0,)), ((), ())))

    return summed(block, (x, slopes), size).reshape(outputs, *window, inputs).swapaxes(0, 3)


def _corners(
    images: int, sides: Sequence[int], strides: Sequence[int], height: int, channels: int
) -> np.ndarray:
    """Where the `sides` windows of each image start in maps [images height, width channels].

    With a row's pixels side by side like this, a window is a few long runs of memory.
    """
    image, row, column = np.indices((images, *sides), np.int32).reshape(3, -1)
    return np.stack([image * height + row * strides[0], column * strides[1] * channels], axis=1)
