"""3x3 convolutions of stride 1, and their kernels' gradients, in 4/9 of the multiplications.

Each 2x2 tile of the result is A' [(G w G') * (B' d B)] A, where d is a 4x4 patch of the input. Over
the channels, that makes 16 matrix products. The coefficients are 1 and 1/2, so the rounding is like
that of the direct sum. Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", 2016.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ood_jax.cpu import blocks
from ood_jax.divisors import largest_divisor

_A = np.array([[1, 0], [1, 1], [1, -1], [0, -1]])
_B = np.array([[1, 0, 0, 0], [0, 1, -1, 1], [-1, 1, 1, 0], [0, 0, 0, -1]])
_G = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
# With fewer channels or tiles, the transforms cost what the products save.
_FEWEST_CHANNELS, _FEWEST_TILES = 48, 128
# Each use takes about a second to compile.
_FEWEST_PRODUCTS = 2**28
_TILES_AT_ONCE = 400  # So that the operands stay in the cache.

Grid = Sequence[Sequence[Array]]
Padding = Sequence[tuple[int, int]]


def pays(images: int, sides: Sequence[int], inputs: int, outputs: int, repeats: int = 1) -> bool:
    """Whether it is worth using for results [images, *sides, outputs], so many times a batch."""
    height, width = sides
    tiles = images * math.ceil(height / 2) * math.ceil(width / 2)
    is_large = 9 * repeats * images * height * width * inputs * outputs >= _FEWEST_PRODUCTS
    is_wide = min(inputs, outputs) >= _FEWEST_CHANNELS and min(height, width) >= 6
    return is_large and is_wide and tiles >= _FEWEST_TILES


def convolve(x: Array, kernel: Array, padding: Padding) -> Array:
    """x[N, H, W, I] with kernel[3, 3, I, O]."""
    height, width = (size + sum(ends) - 2 for size, ends in zip(x.shape[1:3], padding, strict=True))
    taps = _mixed(_G, [[kernel[i, j] for j in range(3)] for i in range(3)])

    def block(images: Array) -> Array:
        products = _each(_times, _patches(images, padding, height, width), taps)
        tiles = jnp.stack([jnp.stack(row, 3) for row in _mixed(_A.T, products)], 2)
        return lax.collapse(lax.collapse(tiles, 3, 5), 1, 3)[:, :height, :width]

    return blocks.mapped(block, x, _images_at_once(len(x), height, width))


def kernel_gradient(x: Array, slopes: Array, padding: Padding) -> Array:
    """That of `convolve`, [3, 3, I, O], from x[N, H, W, I] and slopes[N, H', W', O]."""
    _, height, width, _ = slopes.shape

    def block(images: Array, slopes: Array) -> Grid:
        even = jnp.pad(slopes, [(0, 0), (0, height % 2), (0, width % 2), (0, 0)])
        spread = _mixed(_A, [[_every_second(even, i, j, 0) for j in range(2)] for i in range(2)])
        return _each(_over_tiles, _patches(images, padding, height, width), spread)

    total = blocks.summed(block, (x, slopes), _images_at_once(len(x), height, width))
    return jnp.stack([jnp.stack(row) for row in _mixed(_G.T, total)])


def _images_at_once(images: int, height: int, width: int) -> int:
    return largest_divisor(images, 4 * _TILES_AT_ONCE // (height * width))


def _patches(x: Array, padding: Padding, height: int, width: int) -> Grid:
    """B' d B, as 4 by 4 arrays [N, tiles down, tiles across, I]."""
    (top, bottom), (left, right) = padding
    x = jnp.pad(x, [(0, 0), (top, bottom + height % 2), (left, right + width % 2), (0, 0)])
    return _mixed(_B.T, [[_every_second(x, i, j, 2) for j in range(4)] for i in range(4)])


def _every_second(x: Array, down: int, across: int, overlap: int) -> Array:
    count, height, width, channels = x.shape
    stops = count, down + height - overlap - 1, across + width - overlap - 1, channels
    return lax.slice(x, (0, down, across, 0), stops, (1, 2, 2, 1))


def _mixed(matrix: np.ndarray, grid: Grid) -> Grid:
    """M grid M', for a grid of arrays."""

    def combined(items: Sequence[Array]) -> list[Array]:
        terms = ([float(m) * x for m, x in zip(row, items, strict=True) if m] for row in matrix)
        return [functools.reduce(operator.add, row) for row in terms]

    across = [combined(row) for row in grid]
    return [*zip(*map(combined, zip(*across, strict=True)), strict=True)]


def _each(function: Any, first: Grid, second: Grid) -> Grid:
    return [[*map(function, *rows)] for rows in zip(first, second, strict=True)]


def _times(patches: Array, taps: Array) -> Array:
    return (lax.collapse(patches, 0, 3) @ taps).reshape(*patches.shape[:3], -1)


def _over_tiles(patches: Array, slopes: Array) -> Array:
    return jnp.einsum("ti,to->io", lax.collapse(patches, 0, 3), lax.collapse(slopes, 0, 3))
