"""Turns a table's columns into features, of which a categorical column has one per category."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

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


@functools.partial(jax.jit, static_argnums=(3, 4))  # A program calls it often, and traces it once.
def features_of(
    x: Array,
    quantities: Array,
    layout: tuple[Array, Array, Array],
    categories: tuple[int, ...],
    skipped: tuple[Wide, ...],
) -> Array:
    """The features of x[..., D], without those of the skipped columns.

    `quantities` is x standardised, and `layout` the features' columns, codes and `seen_features`.
    `categories` may be empty, if they are not known while tracing.
    """
    columns, codes, seen = layout
    kept = narrow_features(skipped, len(codes)) if skipped else ...

    def by_feature() -> Array:
        is_category = jnp.zeros(x.shape[-1], bool).at[columns].set(codes >= 0)
        own = jnp.where(is_category, x, quantities)[..., columns[kept]]
        return jnp.where(codes[kept] < 0, own, (own == codes[kept]) & seen[kept])

    def by_column() -> Array:
        counts = np.array(categories)
        widths = np.maximum(counts, 1)
        widths[[one.column for one in skipped]] = 0
        total, is_known = int(widths.sum()), is_code(x, counts)
        places = np.cumsum(widths) - widths + jnp.where(is_known, x, 0).astype(int)
        values = jnp.where(counts > 0, is_known, quantities)

        def spread(places: Array, values: Array) -> Array:
            blank = jnp.zeros(total, values.dtype)
            return blank.at[places].set(values, mode="drop", wrap_negative_indices=False)

        by_row = jnp.vectorize(spread, signature="(d),(d)->(f)")
        return jnp.where(seen[kept], by_row(jnp.where(widths > 0, places, total), values), 0)

    if not categories:
        return by_feature()
    # A CPU moves such values one at a time, and there are far fewer columns than features.
    return jax.lax.platform_dependent(cpu=by_column, default=by_feature)
