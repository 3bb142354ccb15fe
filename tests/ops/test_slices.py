import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ood_jax import ops

SEEDS = st.integers(0, 2**32 - 1)
CONDITIONS = ops.Conditions(
    np.array([0, 0, 1, 1, 2]), np.array([-9, 0, -9, 0.5, -1]), np.array([0, 9, 0.5, 9, 1])
)
SEARCH = jax.jit(ops.worst_slices, static_argnums=3)
PEERS = jax.jit(ops.peer_means, static_argnums=(3, 4))


@given(SEEDS)
def test_peer_means_equal_those_of_pandas(seed):
    rng = np.random.default_rng(seed)
    values, scores, group = rng.random(60), rng.integers(0, 12, 60) * 1.0, rng.integers(1, 4, 60)
    by_group = pd.Series(scores).groupby(group)
    ranges = (by_group.rank(method="min") - 1) * 5 // by_group.transform("size")
    expected = pd.Series(values).groupby([group, ranges]).transform("mean")
    assert_allclose(PEERS(values, scores, group, 5, 5), expected, rtol=1e-5)


def test_peer_means_stay_right_where_rows_times_bins_pass_32_bits():
    scores, bins = np.random.default_rng(0).permutation(100_003), 77_777
    expected = pd.Series(scores).groupby(scores * bins // len(scores)).transform("mean")
    rows = scores.astype(np.float32)
    assert_allclose(PEERS(rows, rows, np.zeros_like(scores), 1, bins), expected, rtol=1e-6)


@pytest.mark.slow
@given(SEEDS)
def test_the_slices_equal_those_of_a_loop_over_all_pairs(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2500, 3)).astype(np.float32)
    x[rng.random(x.shape) < 0.05] = np.nan
    residuals = rng.normal(size=(2500, 2)) + rng.random() * ((x[:, :1] > 0) & (x[:, 1:2] > 0.5))
    met = [(x[:, c] > low) & (x[:, c] <= high) for c, low, high in zip(*CONDITIONS, strict=True)]
    left = np.ones(2500, bool)

    def score(pair):
        rows = left & met[pair[0]] & met[pair[1]]
        return residuals[rows].sum(axis=0).min() / rows.sum() ** 0.5 if rows.sum() >= 300 else -1

    for pair, found in zip(*SEARCH(x, CONDITIONS, residuals, 3, 300), strict=True):
        pairs = itertools.combinations_with_replacement(range(5), 2)
        best = max(pairs, key=lambda pair: score(pair) / (1 if pair[0] == pair[1] else 1.2))
        assert_allclose(found, max(score(best), 0), atol=1e-4)
        if found > 0:
            assert tuple(pair.tolist()) == best
            left &= ~(met[best[0]] & met[best[1]])
