"""Many rows, a block at a time, so that an evaluation needs little memory and compiles once."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def as_blocks(rows: Array, size: int, fill: int = 0) -> Array:
    """rows[N] as [blocks, size]. `fill` completes the last block."""
    return jnp.pad(rows, (0, -len(rows) % size), constant_values=fill).reshape(-1, size)


def map_stacked(function: Callable[[Any], Any], stacked: Any) -> Any:
    """`lax.map`, without the cost of compiling a loop for a single element."""
    if len(jax.tree.leaves(stacked)[0]) > 1:
        return lax.map(function, stacked)
    return jax.tree.map(lambda x: x[None], function(jax.tree.map(lambda x: x[0], stacked)))


def map_blocks(function: Callable[[Array], Any], rows: Array, size: int) -> Any:
    """`function(rows)`, a pytree of arrays [N, ...], from blocks of at most `size` rows.

    >>> map_blocks(jnp.cumsum, jnp.ones(5, int), 2).tolist()
    [1, 2, 1, 2, 1]
    """
    results = map_stacked(function, as_blocks(rows, min(size, len(rows))))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[: len(rows)], results)


def sum_blocks(
    function: Callable[[Array, Array], Array],
    rows: Array,
    cells: Array,
    count: Array,
    size: int,
    filler: int,
) -> Array:
    """The sum of `function(rows, cells)` over the blocks that hold the first `count` rows.

    `count` may be traced. cells[N] says where each row is counted, and is `filler` past that count.
    """
    size, function = min(size, len(rows)), jax.jit(function, inline=True)  # To be traced once.
    padded = jnp.pad(rows, (0, size)), jnp.pad(cells, (0, size), constant_values=filler)

    def of_block(number: Array) -> Array:
        return function(*(lax.dynamic_slice_in_dim(own, number * size, size) for own in padded))

    zeros = jnp.zeros_like(jax.eval_shape(of_block, 0))
    return lax.fori_loop(0, (count + size - 1) // size, lambda at, old: old + of_block(at), zeros)
