"""Seeded simulations of the gaps' intervals, on made-up accuracies."""

import numpy as np
import pytest

from ood_jax.studies.difficulty.report.scores import gap_intervals

PARTITION = 0.02


def simulated(rng, seeds, means, batches):
    """Every seed shares the luck of the real partition, and has its own of a random one."""

    def accuracies(partitions):
        luck = PARTITION * rng.normal(size=(partitions, len(means), 1))
        return 0.5 + luck + batches * rng.normal(size=(seeds, len(means), 1))

    return gap_intervals(accuracies(1) + np.array(means)[:, None], accuracies(seeds))


@pytest.mark.parametrize("seeds", [2, 3, 4, 5, 10, 50])
@pytest.mark.parametrize(("envs", "batches"), [(2, 0.002), (4, 0.02)])
def test_environments_dealt_at_random_show_no_excess(seeds, envs, batches):
    rng = np.random.default_rng(seeds)
    found = [simulated(rng, seeds, [0] * envs, batches) for _ in range(200 if seeds < 50 else 60)]
    # The mean absolute difference of two normal variables.
    gap = 2 * np.hypot(PARTITION, batches) / np.sqrt(np.pi)
    for name, truth in {"excess_gap": 0, "mean_gap": gap, "random_mean_gap": gap}.items():
        assert np.mean([each[name].low <= truth <= each[name].high for each in found]) >= 0.92


@pytest.mark.parametrize("seeds", [3, 5, 20])
def test_a_real_shift_is_found_and_its_size_is_covered(seeds):
    rng = np.random.default_rng(seeds)
    found = [simulated(rng, seeds, [0, 0.35], 0.002) for _ in range(200)]
    assert np.mean([each["excess_gap"].low > 0 for each in found]) >= 0.95
    chance = 2 * np.hypot(PARTITION, 0.002) / np.sqrt(np.pi)
    for name, truth in {"excess_gap": 0.35 - chance, "mean_gap": 0.35}.items():
        assert np.mean([each[name].low <= truth <= each[name].high for each in found]) >= 0.92


def test_no_interval_is_shown_without_a_spread_of_random_environments():
    own, alike = np.array([[[0.1], [0.5]], [[0.2], [0.5]]]), np.full((2, 2, 1), 0.4)
    for random in (alike, alike * [[[1]], [[np.nan]]], np.full((2, 1, 1), np.nan)):
        found = gap_intervals(own, random)
        assert np.isnan([interval[1:3] for interval in found.values()]).all()
        assert found["mean_gap"].difference == pytest.approx(0.35)
