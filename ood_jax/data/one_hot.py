"""Turns a table's columns into features, of which a categorical column has one per category."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ood_jax.cpu import apart
from ood_jax.data.lookup import Wide, narrow_features


def is_code(values: Array, counts: Any) -> Array:
    """Whether each value stands for one of so many categories."""
    return (values >= 0) & (values < counts) & (values == jnp.floor(values))


def seen_features(x: Array, is_training: Array, columns: Array, codes: Array) -> Array:
    """Whether each feature is a quantity, or a category that a training row of x[N, D] has, [F]."""
    first = jnp.searchsorted(columns, jnp.arange(x.shape[1]))
    counts = jnp.where(jnp.asarray(codes)[first] >= 0, jnp.diff(first, append=len(codes)), 0)
    counted = is_training[:, None] & is_code(x, counts)
    features = jnp.where(counted, first + x.astype(int), len(codes))
    return (codes < 0).at[features].set(True, mode="drop")


@functools.partial(jax.jit, static_argnums=3)  # A program calls it often, and traces it once.
def features_of(
    x: Array, quantities: Array, layout: tuple[Array, Array, Array], skipped: tuple[Wide, ...]
) -> Array:
    """The features of x[..., D], without those of the skipped columns.

    `quantities` is x standardised, and `layout` the features' columns, codes and `seen_features`.
    """
    is_category = jnp.zeros(x.shape[-1], bool).at[layout[0]].set(layout[1] >= 0)
    kept = narrow_features(skipped, len(layout[1])) if skipped else ...
    columns, codes, seen = (part[kept] for part in layout)
    values = jnp.where(is_category, x, quantities)

    def features(own: Array, codes: Array, seen: Array) -> Array:
        return jnp.where(codes < 0, own, (own == codes) & seen)

    def by_row() -> Array:
        return features(values[..., columns], codes, seen)

    def by_column() -> Array:
        whole = apart(jnp.transpose, values.reshape(-1, x.shape[-1]))
        own = whole.at[columns].get(mode="clip", wrap_negative_indices=False)
        made = features(own, codes[:, None], seen[:, None])
        # A product reads the narrow features, and has XLA lay them out by row. Any other reader
        # needs a flat array, or XLA would leave them by column.
        rows = lax.optimization_barrier(made.T) if skipped else apart(lambda a: a.T.ravel(), made)
        return rows.reshape(*x.shape[:-1], len(codes))

    # A CPU picks a row's values one at a time, but copies a whole column with vector instructions.
    return lax.platform_dependent(cpu=by_column, default=by_row)
