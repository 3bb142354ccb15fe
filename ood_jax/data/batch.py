"""Rows grouped by environment."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ood_jax.errors import InputError


class Batch(NamedTuple):
    """Inputs `x[E, N, ...]`, targets `y[E, N, ...]` and `mask[E, N]`, which is false on padding.

    Without a mask every row is real. An environment with no real row drops out of a learner's step.
    If the rows are a sample, `sizes[E]` can say how many each environment has in all. `group[E, N]`
    may number subgroups of the environments, for a method that balances them.
    """

    x: Array
    y: Array
    mask: Array | None = None
    sizes: Array | None = None
    group: Array | None = None

    @property
    def totals(self) -> Array:
        """`sizes` if they are known, and otherwise `counts`."""
        return self.counts if self.sizes is None else self.sizes.astype(float)

    @property
    def counts(self) -> Array:
        """The real rows of each environment, [E], as floats."""
        if self.mask is None:
            return jnp.full(self.x.shape[0], float(self.x.shape[1]))
        return jnp.count_nonzero(self.mask, axis=1).astype(float)


def stack_environments(environments: Sequence[tuple[ArrayLike, ArrayLike]]) -> Batch:
    """Pads one `(x[n_e, ...], y[n_e, ...])` pair per environment into a `Batch`. n_e may be 0.

    >>> pairs = [(jnp.ones((2, 4)), jnp.ones(2)), (jnp.ones((1, 4)), jnp.ones(1))]
    >>> stack_environments(pairs).mask.tolist()
    [[True, True], [True, False]]
    """
    if not environments:
        raise InputError("A batch needs at least one environment.")
    pairs = [(jnp.asarray(x), jnp.asarray(y)) for x, y in environments]
    for index, (x, y) in enumerate(pairs):
        if len(x) != len(y):
            raise InputError(f"Environment {index} has {len(x)} inputs and {len(y)} targets.")
    counts = [len(x) for x, _ in pairs]
    if not any(counts):
        raise InputError("A batch needs at least one row.")
    # An empty list has no shape or type of its own.
    x, y = pairs[counts.index(max(counts))]
    pairs = [pair if count else (x[:0], y[:0]) for pair, count in zip(pairs, counts, strict=True)]

    def pad(rows: Array) -> Array:
        return jnp.pad(rows, [(0, max(counts) - len(rows))] + [(0, 0)] * (rows.ndim - 1))

    return Batch(
        x=jnp.stack([pad(x) for x, _ in pairs]),
        y=jnp.stack([pad(y) for _, y in pairs]),
        mask=jnp.arange(max(counts)) < jnp.array(counts)[:, None],
    )
