"""Intervals over seeds and test rows: a closed form, what they refuse to say, and coverage."""

import pathlib
import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from ood_jax.analysis import METRICS, Score, Scores, paired_bootstrap
from ood_jax.analysis.groups import GroupCounts
from ood_jax.analysis.metrics import Predictions
from ood_jax.analysis.statistics import RowEffects, seeds_and_rows_interval

BENCHMARK = pathlib.Path(__file__).parents[2] / "benchmarks" / "comparisons.py"


def accuracy_of(name, is_right, seeds=3):
    """A method that gets the same rows right on every seed."""
    rows = np.arange(len(is_right))
    predictions = Predictions.of(0 * rows, np.stack([is_right, ~is_right], axis=1))
    shifts = METRICS["accuracy"].shifts(predictions, 0 * rows, 1, rows).repeat(seeds, axis=0)
    values = np.full(seeds, is_right.mean())
    return Score((name,), "accuracy", values, effects=RowEffects(shifts, 1 / len(rows)))


def compared(*scores):
    table = Scores(("method",), list(range(len(scores[0].values))), list(scores))
    pairs = [(score.key[0], scores[0].key[0]) for score in scores[1:]]
    return list(table.compare("method", pairs, over_rows=True).itertuples())


@pytest.fixture(scope="module")
def right():
    return np.random.default_rng(0).random((2, 5000)) < [[0.7], [0.8]]


@pytest.mark.parametrize("seeds", [2, 10])
def test_seeds_that_share_their_rows_do_not_shrink_the_error_of_the_rows(right, seeds):
    (row,) = compared(accuracy_of("a", right[0], seeds), accuracy_of("b", right[1], seeds))
    error = np.subtract(*right, dtype=float).std() / np.sqrt(5000)  # As in McNemar's test.
    assert_allclose([row.row_error, (row.high - row.low) / 2], [error, 1.96 * error], rtol=0.1)


def test_more_methods_widen_each_interval(right):
    baseline, *others = (accuracy_of(name, right[min(name, 1)]) for name in range(11))
    (alone,), (among, *_) = compared(baseline, others[0]), compared(baseline, *others)
    assert (alone.compared, among.compared) == (1, 10)
    assert_allclose((among.high - among.low) / (alone.high - alone.low), 2.807 / 1.96, rtol=0.01)


def test_methods_that_agree_on_every_row_may_still_differ(right):
    (row,) = compared(accuracy_of("a", right[0, :100]), accuracy_of("b", right[0, :100]))
    assert row.difference == 0
    assert row.high == -row.low > 3 / 100  # The rule of three.


def test_without_doubt_in_the_rows_it_is_the_interval_of_the_seeds():
    differences = [0.1, np.nan, 0.2, 0.7]
    shifts = np.where(np.isnan(differences)[:, None], np.nan, np.zeros(32))
    interval, _ = seeds_and_rows_interval(differences, RowEffects(shifts))
    plain = paired_bootstrap(differences, np.zeros(4))
    assert (interval.difference, interval.n) == (plain.difference, 3)
    assert_allclose(interval.high - plain.high, plain.low - interval.low)
    assert 0 <= interval.high - plain.high < 0.05 * (plain.high - plain.low)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [2, 3, 5, 10, 30])
def test_ten_intervals_hold_together_for_exponential_seeds_and_are_no_wider_than_that_needs(seeds):
    rng, effects = np.random.default_rng(seeds), RowEffects(np.zeros((seeds, 32)))
    samples = rng.choice([-1, 1], (200_000, 1)) * (rng.exponential(size=(200_000, seeds)) - 1)
    # Only a sample that Student's interval misses can be missed by a wider one.
    suspects = samples[stats.ttest_1samp(samples, 0, axis=1).pvalue < 0.005]
    found = (seeds_and_rows_interval(one, effects, confidence=0.995)[0] for one in suspects)
    misses = sum(one.low > 0 or one.high < 0 for one in found) / len(samples)
    assert misses == pytest.approx(0.005, abs=3 * np.sqrt(2 * 0.005 / len(samples)))


def test_few_clusters_have_few_degrees_of_freedom():
    shifts = np.tile(np.r_[0.3, -0.3, np.zeros(254)], (2, 1))
    interval, errors = seeds_and_rows_interval([1.0, 1.0], RowEffects(shifts, clusters=2))
    assert_allclose(interval.high - 1, stats.t.ppf(0.975, 1) * errors.row_error)


def test_there_is_no_interval_without_the_rows_or_from_one_seed(right):
    baseline, other = accuracy_of("a", right[0]), accuracy_of("b", right[1])
    (row,) = compared(baseline, other._replace(values=np.array([0.7, 0.8, 0.9]), effects=None))
    assert np.isnan([row.low, row.high, row.row_error]).all()
    assert row.text.endswith("(no interval: test rows not kept)")
    (row,) = compared(accuracy_of("a", right[0], 1), accuracy_of("b", right[1], 1))
    assert np.isnan([row.low, row.high]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("metric", "world", "rows", "seeds", "methods", "gain"),
    [
        ("accuracy", "rows", 1000, 10, 1, 0.15),
        ("auroc", "rows", 1000, 5, 1, 0.15),
        ("auroc", "seeds", 100, 2, 1, 0.15),
        ("accuracy", "identical", 100, 3, 10, 0.0),
        ("accuracy", "rows", 300, 5, 10, 0.0),
    ],
)
def test_all_intervals_hold_together(metric, world, rows, seeds, methods, gain):
    simulate = runpy.run_path(str(BENCHMARK))["simulate"]
    found = simulate(metric, world, rows, seeds, methods, 150, gain)
    assert found["coverage"] >= 0.95 - 2 * np.sqrt(0.95 * 0.05 / 150)
    if world == "rows":  # The simulation can tell, and the intervals are narrow enough to use.
        assert found["seeds_only"] < 0.7
        assert found["found"] > 0.7 or not gain


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["accuracy", "auroc"])
def test_intervals_hold_for_correlated_rows_only_if_their_clusters_are_named(metric):
    simulate = runpy.run_path(str(BENCHMARK))["simulate"]
    assert simulate(metric, "visits", 1000, 10, 1, 100, 0.15)["coverage"] < 0.8
    found = simulate(metric, "visits, with cluster", 1000, 10, 1, 100, 0.15)
    assert found["coverage"] >= 0.95 - 2 * np.sqrt(0.95 * 0.05 / 100)


@pytest.mark.slow
def test_the_worst_groups_interval_holds_though_a_tie_biases_one_method_alone():
    """Every seed has the same rows, and the methods are right on different ones where they can."""
    rng, rows, ends = np.random.default_rng(0), np.full((3, 8), 600), []
    for _ in range(200):
        luck = rng.random((8, 600))
        uneven, even = 1 - luck < np.c_[[0.6] + [0.95] * 7], luck < 0.8
        counts = [np.tile(is_right.sum(axis=1), (3, 1)) for is_right in (uneven, even)]
        (row,) = compared(
            *(
                Score(
                    (name,), "worst", (right / rows).min(axis=1), effects=GroupCounts(right, rows)
                )
                for name, right in enumerate(counts)
            )
        )
        ends.append((row.low, row.difference, row.high))
    low, difference, high = np.transpose(ends)
    assert difference.mean() < 0.2 - 0.015
    assert np.mean((low <= 0.2) & (high >= 0.2)) >= 0.95
    assert (low > 0).all()
