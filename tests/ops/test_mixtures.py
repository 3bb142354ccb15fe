import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

from ood_jax import ops

SEEDS = st.integers(0, 2**32 - 1)
MIN_NORM = jax.jit(ops.min_norm_mixture)


@given(SEEDS)
def test_algorithm_1_gives_each_group_its_share_of_the_rounds_in_which_it_was_worst(seed):
    risks = np.random.default_rng(seed).random((20, 4))
    weights = np.full(4, 0.25)
    for done, row in enumerate(risks):
        weights = ops.worst_group_update(weights, row, done)
    assert_allclose(weights, (1 + np.bincount(risks.argmax(axis=1), minlength=4)) / 24, rtol=1e-5)


@pytest.mark.slow
@given(SEEDS, st.sampled_from([2, 9]), st.sampled_from([1e-20, 1.0, 1e15]))
def test_the_least_norm_equals_that_of_non_negative_least_squares(seed, dim, scale):
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(6, dim)) * 10 ** rng.uniform(-1, 1, (6, 1))
    allowed = np.r_[True, rng.random(5) < 0.7]
    # Rescaled, the minimiser of |V'u|^2 + (sum u - 1)^2 over u >= 0 is the mixture sought.
    system = np.vstack([vectors[allowed].T, np.ones(allowed.sum())])
    shares, _ = optimize.nnls(system, np.r_[np.zeros(dim), 1])
    expected = np.linalg.norm(shares @ vectors[allowed]) / shares.sum()
    weights, norm = MIN_NORM(np.where(allowed[:, None], scale * vectors, np.nan), allowed)
    assert_allclose(norm / scale, expected, atol=1e-4, rtol=1e-4)
    assert_allclose(np.linalg.norm(np.array(weights) @ vectors), expected, atol=1e-4, rtol=1e-4)
    assert (weights >= 0).all()
    assert not weights[~allowed].any()
    assert_allclose(weights.sum(), 1, rtol=1e-6)


@pytest.mark.slow
def test_zero_and_equal_vectors_give_finite_weights():
    for vectors, expected in [(np.zeros((3, 2)), 0), (np.ones((3, 4)), 2), (np.eye(3)[:, :1], 0)]:
        weights, norm = MIN_NORM(vectors)
        assert_allclose([weights.sum(), norm], [1, expected], atol=1e-5)
