import itertools
import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

from ood_jax.analysis import difficulty_ratio, mean_gap, rank_agreement, rank_algorithms
from ood_jax.errors import InputError

TABLES = arrays(int, st.tuples(st.integers(2, 9), st.integers(1, 4)), elements=st.integers(0, 99))


@pytest.mark.parametrize("pair", [(84.61, 15.38), (77.82, 22.19)])
def test_tables_3_6_and_3_7(pair):
    assert difficulty_ratio(np.tile(np.repeat(pair, 2)[:, None], 4)) == pytest.approx(2 / 3)


@given(TABLES)
def test_the_ratio_and_the_gap_equal_a_loop_over_pairs(table):
    assume(np.ptp(table, axis=0).all())
    gaps = np.mean([abs(a - b) for a, b in itertools.combinations(table, 2)], axis=0)
    assert mean_gap(table) == pytest.approx(gaps.mean())
    ratio, n = difficulty_ratio(table), len(table)
    assert ratio == pytest.approx((gaps / np.ptp(table, axis=0)).mean())
    assert ratio == pytest.approx(difficulty_ratio(50 + table / 1000))
    # For two and for three environments these bounds meet, at 1 and at 2/3.
    assert 2 / n - 1e-9 <= ratio <= (n // 2) * (n - n // 2) / math.comb(n, 2) + 1e-9


def test_equal_accuracies_are_left_out_even_if_rounding_parts_them():
    with pytest.warns(RuntimeWarning, match="1 of 2 blocks"):
        assert difficulty_ratio(
            [[0.3, 10], [0.1 + 0.2, 30], [0.3, 50], [0.3, 70]]
        ) == pytest.approx(5 / 9)
    with pytest.warns(RuntimeWarning, match="undefined"):
        assert math.isnan(difficulty_ratio(np.zeros((4, 4))))
    with pytest.raises(InputError, match="at least two environments"):
        difficulty_ratio([[1, 2, 3]])
    with pytest.raises(InputError, match="environment 1 in block 0"):
        mean_gap([[1], [np.nan]])


@given(TABLES, st.integers(0, 20), st.booleans())
def test_rankings_equal_a_loop(table, error, lower):
    sign, weights = -1 if lower else 1, np.arange(1, table.shape[1] + 1)
    found = rank_algorithms(
        table / 100, baseline=0, errors=error / 100, difficulty=weights / 10, lower_is_better=lower
    )
    leads = sign * (table - table[0])
    scores = ((leads > error).sum(axis=1) - (leads < -error).sum(axis=1)).tolist()
    sums = (sign * table.sum(axis=1)).tolist()
    keys = {
        "average": sums,
        "score": list(zip(scores, sums, strict=True)),
        "difficulty_weighted": (sign * table @ weights).tolist(),
    }
    assert found["score"].values.tolist() == scores
    assert_allclose(found["difficulty_weighted"].values, table @ weights / 1000 / len(weights))
    for name, values in keys.items():
        assert found[name].ranks.tolist() == [1 + sum(o > v for o in values) for v in values]


def test_agreement_counts_swapped_pairs():
    assert rank_agreement([1, 2, 3, 4, 5], [1, 3, 2, 5, 4]) == pytest.approx((8 - 2) / 10)
