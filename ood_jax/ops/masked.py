"""Per-environment statistics that ignore padding."""

import chex
import jax.numpy as jnp
from jax import Array

from ood_jax.ops.precision import widened


def zero_padding(values: Array, mask: Array | None = None) -> Array:
    """Sets the padded rows of `values[E, N, ...]` to zero, whatever they hold, NaN included.

    >>> zero_padding(jnp.array([[1.0, jnp.nan]]), jnp.array([[True, False]])).tolist()
    [[1.0, 0.0]]
    """
    values = jnp.asarray(values)
    if mask is None:
        return values
    chex.assert_shape(mask, values.shape[:2])
    return jnp.where(jnp.expand_dims(mask, range(2, values.ndim)), values, jnp.zeros_like(values))


def masked_mean(values: Array, mask: Array | None = None) -> Array:
    """Each environment's mean, m_e = sum_n mask_en v_en / sum_n mask_en: [E, N, ...] -> [E, ...].

    >>> masked_mean(jnp.array([[1.0, 3.0, 99.0]]), jnp.array([[True, True, False]])).tolist()
    [2.0]
    """
    values = widened(values)
    if mask is None:
        return jnp.mean(values, axis=1)
    totals = zero_padding(values, mask).sum(axis=1)
    return totals / jnp.expand_dims(jnp.count_nonzero(mask, axis=1), range(1, totals.ndim))


def real_rows(values: Array, mask: Array | None) -> Array:
    """The mask [E, N] of `values[E, N, ...]`, as booleans; all true if there is none."""
    return jnp.ones(jnp.shape(values)[:2], bool) if mask is None else jnp.asarray(mask, bool)


def unbiased(variance: Array, count: Array) -> Array:
    """A variance with ddof 1 from one with ddof 0. One row has variance 0."""
    return variance * (count / jnp.maximum(count - 1, 1))


def mean_where(values: Array, counted: Array) -> Array:
    """The mean of the counted values, or 0 if there are none."""
    return jnp.where(counted, values, 0).sum() / jnp.maximum(jnp.count_nonzero(counted), 1)


def masked_variance(values: Array, mask: Array | None = None) -> Array:
    """Each environment's variance (ddof 0), mean_n (v_en - m_e)^2: [E, N, ...] -> [E, ...].

    >>> masked_variance(jnp.array([[1.0, 3.0, 99.0]]), jnp.array([[True, True, False]])).tolist()
    [1.0]
    """
    deviations = zero_padding(values, mask) - masked_mean(values, mask)[:, None]
    return masked_mean(deviations**2, mask)
