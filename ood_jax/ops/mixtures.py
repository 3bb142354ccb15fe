"""Mixtures of K groups, whose weights are at least 0 and sum to 1."""

import chex
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from ood_jax.ops.masked import count_present, present_in, where_present
from ood_jax.ops.precision import widened

_ITERATIONS = 1000


def worst_group_update(
    weights: Array, risks: Array, rounds_done: ArrayLike, mask: Array | None = None
) -> Array:
    """w' = (m w + e_worst) / (m + 1) for m = rounds_done + K: [K], [K] -> [K].

    From uniform weights, each group's is then its share of the rounds in which it was worst, with
    one round credited to each. Ties go to the first. Algorithm 1 of Słowik, "Out-of-distribution
    generalisation in machine learning", 2022. With the rows' `mask[K, N]`, or a `mask[K]`, a group
    that has no row keeps its weight, and the others divide the rest.

    >>> worst_group_update(jnp.ones(3) / 3, jnp.array([0.2, 1.1, 0.5]), 0).tolist()
    [0.25, 0.5, 0.25]
    """
    chex.assert_rank([weights, risks], 1)
    weights, present = widened(weights), present_in(mask)
    own = where_present(present, weights)
    total = 1 if present is None else own.sum()
    shares = (rounds_done + count_present(weights, present)) * own / total
    shares += jnp.arange(len(weights)) == jnp.argmax(where_present(present, risks, -jnp.inf))
    return where_present(present, total * shares / shares.sum(), weights)


def min_norm_mixture(vectors: Array, allowed: Array | None = None) -> tuple[Array, Array]:
    """The mixture w that minimises |sum_k w_k vectors[k]|, and that norm: [K, P] -> [K], scalar.

    Only the groups where `allowed[K]` is true get weight, and there must be one. The norm is that
    of the weights returned, so it is never below the true minimum. Beck and Teboulle, "A Fast
    Iterative Shrinkage-Thresholding Algorithm for Linear Inverse Problems", 2009, with restarts.

    >>> weights, norm = min_norm_mixture(jnp.array([[3.0, 1.0], [-1.0, 1.0]]))
    >>> [round(value, 4) for value in [*weights.tolist(), float(norm)]]
    [0.25, 0.75, 1.0]
    """
    chex.assert_rank(vectors, 2)
    is_allowed = jnp.ones(len(vectors), bool) if allowed is None else jnp.asarray(allowed, bool)
    vectors = jnp.where(is_allowed[:, None], widened(vectors), 0)
    largest = lax.stop_gradient(jnp.abs(vectors).max())
    vectors /= jnp.where(largest > 0, largest, 1)
    scaled = lax.stop_gradient(vectors)
    # Each weight steps by its vector's own scale, or one long vector would stall the short ones.
    lengths = jnp.maximum(jnp.linalg.norm(scaled, axis=1), 1e-6)
    units = scaled / lengths[:, None]
    cosines = jnp.matmul(units, units.T, precision="highest")
    curvature = jnp.maximum(jnp.abs(cosines).sum(axis=1).max(), 1)
    mobility = jnp.where(is_allowed, lengths**-2, 0)

    def step(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        weights, ahead, age = state
        slopes = jnp.matmul(cosines, ahead * lengths, precision="highest") / lengths
        new = _onto_simplex(ahead - slopes / curvature, mobility)
        age = jnp.where(jnp.sum((ahead - new) * (new - weights) * lengths**2) > 0, 0, age + 1)
        return new, new + age / (age + 3) * (new - weights), age

    start = mobility / mobility.sum()
    weights, _, _ = lax.fori_loop(0, _ITERATIONS, step, (start, start, jnp.zeros_like(curvature)))
    return weights, largest * jnp.linalg.norm(jnp.matmul(weights, vectors, precision="highest"))


def _onto_simplex(point: Array, mobility: Array) -> Array:
    """The mixture max(point - t mobility, 0). A group without mobility gets no weight."""
    is_free = mobility > 0
    order = jnp.argsort(jnp.where(is_free, -point / mobility, jnp.inf))
    levels = (jnp.cumsum(point[order]) - 1) / jnp.cumsum(mobility[order])
    level = jnp.max(levels, where=is_free[order], initial=-jnp.inf)
    weights = jnp.where(is_free, jnp.maximum(point - level * mobility, 0), 0)
    return weights / weights.sum()
