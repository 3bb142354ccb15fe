import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import quick_jit
from hypothesis import given
from hypothesis import strategies as st

from ood_jax import ops


def sparse(p, k):
    if k is None or len(p) <= k + 1:
        return p
    kept = np.maximum(p - sorted(p)[-k - 1] - 1e-7, 0)
    return kept / (kept.sum() + 1e-7)


def attention_by_loop(query, keys, values, heads, k):
    reads = np.zeros((*query.shape[:3], heads, values[0].shape[-1] // heads))
    weights = np.zeros((*query.shape[:3], heads, len(keys) + 1))
    for n, i, j, head in np.ndindex(weights.shape[:-1]):
        own, *slots = (
            x[n, i * x.shape[1] // query.shape[1], j * x.shape[2] // query.shape[2]]
            .astype(float)
            .reshape(heads, -1)[head]
            for x in (query, *keys, *values)
        )
        scores = np.exp([0, *(own @ key / np.sqrt(len(own)) for key in slots[: len(keys)])])
        weights[n, i, j, head] = sparse(scores / scores.sum(), k)
        reads[n, i, j, head] = weights[n, i, j, head, 1:] @ slots[len(keys) :]
    return reads.reshape(*query.shape[:3], -1), weights


def layers(seed):
    rng, sides = np.random.default_rng(seed), [(7, 9), (4, 5), (2, 3), (1, 1), (4, 5)]
    keys, values = ([rng.normal(size=(2, *side, c)).astype("f4") for side in sides] for c in (6, 4))
    return rng.normal(size=(2, 4, 5, 6)).astype("f4"), keys, values


@pytest.mark.parametrize("k", [None, 1, 3, 5])
def test_attention_equals_a_loop(k):
    found = quick_jit(ops.layer_attention, static_argnums=(3, 4))(*layers(0), 2, k)
    for ours, expected in zip(found, attention_by_loop(*layers(0), 2, k), strict=True):
        np.testing.assert_allclose(ours, expected, atol=2e-4)


@pytest.mark.slow
def test_the_gradient_equals_the_loops_finite_difference():
    point, direction = layers(1), layers(2)

    def loop(step):
        moved = jax.tree.map(
            lambda x, d: x.astype(float) + step * d.astype(float), point, direction
        )
        return np.sin(attention_by_loop(*moved, 2, 3)[0]).sum()

    slopes = quick_jit(jax.grad(lambda x: jnp.sin(ops.layer_attention(*x, 2, 3)[0]).sum()))(point)
    slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, slopes, direction)))
    assert slope == pytest.approx((loop(1e-7) - loop(-1e-7)) / 2e-7, rel=1e-3)


@pytest.mark.slow
def test_a_tie_gives_no_weight_and_a_finite_gradient_under_vmap():
    def total(query):
        read, weights = ops.layer_attention(query, [query] * 5, [query + 1] * 5, top_k=3)
        return read.sum(), weights

    slopes, weights = quick_jit(jax.vmap(jax.grad(total, has_aux=True)))(np.zeros((2, 1, 4), "f4"))
    assert not weights.any()
    assert np.isfinite(slopes).all()
    assert not ops.sparsify_top_k(np.full(5, 0.2), 3).any()


@given(st.integers(0, 10**6), st.sampled_from([1, 3, 5]))
def test_sparse_weights_are_the_formulas(seed, k):
    p = np.random.default_rng(seed).dirichlet(np.ones(6), 3)
    np.testing.assert_allclose(ops.sparsify_top_k(p, k), [sparse(row, k) for row in p], atol=1e-4)


def test_dense_layers_and_maps_meet_through_the_mean():
    x = np.arange(12.0).reshape(1, 2, 3, 2)
    assert ops.rescale(x, ()).tolist() == [[5, 6]]
    np.testing.assert_array_equal(ops.rescale(x[:, 0, 0], (2, 4)), np.tile([0, 1], (1, 2, 4, 1)))
