"""Sequences of many lengths in rows of one length, so that little is computed on padding."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Packing(NamedTuple):
    """Where the tokens of N sequences lie in N rows of L places. The rows in use come first.

    Attributes:
        sequence: Whose token each place holds, or -1 if it is empty, [N, L].
        position: Where in its sequence that token is, [N, L].
        places: For each token, its index in the flattened rows; any index on padding, [N, L].
    """

    sequence: Array
    position: Array
    places: Array


def pack_sequences(mask: Array) -> Packing:
    """Puts each sequence, from the longest down, into the first row that has room for it.

    This is first-fit decreasing, which needs at most 11/9 of the fewest rows, plus 1. Krell et al.,
    "Efficient Sequence Packing without Cross-contamination", 2021, pack a whole data set in
    advance. Packing each batch leaves the sampling of its rows as it is.

    Args:
        mask: False on padding, [N, L].

    >>> mask = jnp.arange(3) < jnp.array([[1], [3], [2]])
    >>> pack_sequences(mask).sequence.tolist()
    [[1, 1, 1], [2, 2, 0], [-1, -1, -1]]
    """
    (count, length), sizes = mask.shape, jnp.count_nonzero(mask, axis=1)

    def place(used: Array, size: Array) -> tuple[Array, Array]:
        row = jnp.argmax(used + size <= length)
        return used.at[row].add(size), row * length + used[row]

    order = jnp.argsort(-sizes)
    _, starts = jax.lax.scan(place, jnp.zeros_like(sizes), sizes[order])
    places = jnp.zeros_like(starts).at[order].set(starts)[:, None] + mask.cumsum(axis=1) - 1
    tokens = jnp.arange(mask.size).reshape(mask.shape)
    held = jnp.full(mask.size, -length).at[jnp.where(mask, places, mask.size)]
    sequence, position = jnp.divmod(held.set(tokens, mode="drop").reshape(count, length), length)
    return Packing(sequence, position, places.clip(0, mask.size - 1))
