"""Penalties on a model's features and outputs."""

import chex
import jax.numpy as jnp
from jax import Array

from ood_jax.ops.masked import (
    count_present,
    masked_variance,
    mean_present,
    mean_where,
    own_means,
    present_in,
    real_rows,
    unbiased,
    zero_padding,
)
from ood_jax.ops.precision import widened


def coral_penalty(features: Array, mask: Array | None = None) -> Array:
    """The mean over pairs of environments of mean (m_i - m_j)^2 + mean (C_i - C_j)^2, a scalar.

    m and C are the mean and covariance (ddof 1) of features[E, N, D]. An environment with one row
    has no covariance, so it enters the first term only. With one environment the penalty is 0. Sun
    and Saenko, "Deep CORAL: Correlation Alignment for Deep Domain Adaptation", 2016, with
    DomainBed's term for the means.

    >>> float(coral_penalty(jnp.array([[[0.0], [2.0]], [[3.0], [3.0]]])))
    8.0
    """
    chex.assert_rank(features, 3)
    counts = real_rows(features, mask).sum(axis=1)
    means = own_means(features, mask)
    centred = zero_padding(zero_padding(features, mask) - means[:, None], mask)
    products = jnp.einsum("eni,enj->eij", centred, centred, precision="highest")
    covariances = products / jnp.maximum(counts - 1, 1)[:, None, None]
    return _over_pairs(means, counts > 0) + _over_pairs(covariances, counts > 1)


def _over_pairs(values: Array, counted: Array) -> Array:
    """The mean squared difference of the counted rows, which is twice their variance."""
    values, counted = values.reshape(1, len(values), -1), counted[None] | ~counted.any()
    return 2 * unbiased(masked_variance(values, counted).mean(), counted.sum())


def mmd_penalty(features: Array, mask: Array | None = None) -> Array:
    """The mean over pairs of environments of mean K_ii + mean K_jj - 2 mean K_ij, a scalar.

    K(a, b) = sum of exp(-g |a - b|^2) over g = 0.001, 0.01, ..., 1000, on features[E, N, D], with
    the diagonals included. It takes (E N)^2 memory. With one environment it is 0. Li et al.,
    "Domain Generalization with Adversarial Feature Learning", 2018, with DomainBed's kernel.

    >>> float(mmd_penalty(jnp.array([[[0.0]], [[1e3]]])))
    14.0
    """
    chex.assert_rank(features, 3)
    n_envs, n_rows, dim = features.shape
    if n_envs == 1:
        return jnp.zeros(())
    is_real, present = real_rows(features, mask), present_in(mask)
    # Centred, so that an offset costs the distances no precision.
    centre = mean_present(own_means(features, mask), present)
    rows = zero_padding(zero_padding(features, mask) - centre, mask).reshape(-1, dim)
    norms = jnp.sum(rows**2, axis=1)
    distances = norms[:, None] + norms - 2 * jnp.matmul(rows, rows.T, precision="highest")
    distances = jnp.where(jnp.eye(len(rows), dtype=bool), 0, jnp.maximum(distances, 0))
    kernel = sum(jnp.exp(-(10.0**power) * distances) for power in range(-3, 4))
    # Over the pairs, K_ii comes E - 1 times, and K_ij once each way with a minus sign.
    env = jnp.repeat(jnp.arange(n_envs), n_rows)
    shares = (is_real / jnp.maximum(is_real.sum(axis=1, keepdims=True), 1)).reshape(-1)
    count = count_present(features, present)
    signs = jnp.where(env[:, None] == env, count - 1, -1)
    total = jnp.sum(jnp.sum(kernel * signs * shares, axis=1) * shares)
    return total / jnp.maximum(count * (count - 1) // 2, 1)


def bottleneck_penalty(features: Array, mask: Array | None = None) -> Array:
    """mean_e mean_d Var_n features[E, N, D], with ddof 1, over the environments of several rows.

    From Ahuja et al., "Invariance Principle Meets Information Bottleneck for Out-of-Distribution
    Generalization", 2021.

    >>> float(bottleneck_penalty(jnp.array([[[0.0], [2.0]], [[3.0], [3.0]]])))
    1.0
    """
    chex.assert_rank(features, 3)
    counts = real_rows(features, mask).sum(axis=1)
    return mean_where(unbiased(masked_variance(features, mask).mean(axis=1), counts), counts > 1)


def sd_penalty(outputs: Array, mask: Array | None = None) -> Array:
    """The mean of outputs[E, N, ...] squared, over all real rows and outputs, a scalar.

    From Pezeshki et al., "Gradient Starvation: A Learning Proclivity in Neural Networks", 2021.

    >>> float(sd_penalty(jnp.array([[1.0, 3.0, 99.0]]), jnp.array([[True, True, False]])))
    5.0
    """
    squares = zero_padding(widened(outputs), mask).reshape(*outputs.shape[:2], -1) ** 2
    return mean_where(squares.mean(axis=-1), real_rows(outputs, mask))
