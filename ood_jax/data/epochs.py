"""Minibatches without replacement, inside a compiled loop."""

from typing import NamedTuple

import jax
from jax import Array, lax


class Epochs(NamedTuple):
    """Passes over rows[N] in batches of `size`, without the last N % size of each pass.

    An epoch's order depends on the key and its number alone, so a run resumes in mid-epoch. The
    loop carries the order, as a shuffle costs more than a small step.
    """

    key: Array
    rows: Array
    size: int

    def order(self, step: Array, start: Array | int, carried: Array) -> Array:
        """That of the step's epoch, [N], in a loop that began at `start`."""
        epoch, place = step // self._batches, step % self._batches
        return lax.cond(
            (place == 0) | (step == start),
            lambda: jax.random.permutation(jax.random.fold_in(self.key, epoch), self.rows),
            lambda: carried,
        )

    def batch(self, step: Array, order: Array) -> Array:
        """The step's rows, [size]."""
        return lax.dynamic_slice_in_dim(order, step % self._batches * self.size, self.size)

    @property
    def _batches(self) -> int:
        return len(self.rows) // self.size
