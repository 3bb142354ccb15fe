"""Screened ERM, against spurious directions that the tests plant."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from compiling import quick_jit
from numpy.testing import assert_allclose, assert_array_equal

from ood_jax import algorithms as alg
from ood_jax.data import Batch, LinearData
from ood_jax.errors import InputError
from ood_jax.ops import screened_whitening
from ood_jax.studies import linear
from ood_jax.sweep import run

pytestmark = pytest.mark.trains

KEY = jax.random.key(0)
ENVS, ROWS, DIM = 5, 2000, 6
screen = quick_jit(screened_whitening, static_argnums=2)


def with_classes(seed, varying, classes=2):
    """Classes whose shares differ by environment, as do their means in the last features."""
    rng = np.random.default_rng(seed)
    y = np.stack([rng.choice(classes, ROWS, p=p) for p in rng.dirichlet([9] * classes, ENVS)])
    means = np.tile(rng.normal(size=(classes, DIM)), (ENVS, 1, 1))
    means[..., DIM - varying :] = 3 * rng.normal(size=(ENVS, classes, varying))
    return means[np.arange(ENVS)[:, None], y] + rng.normal(size=(ENVS, ROWS, DIM)), y


def with_numbers(seed, effects):
    """The target's noise differs by environment, and the last features are its effects."""
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(ENVS, ROWS, DIM)), rng.normal(size=(ENVS, ROWS))
    y = x[..., :3] @ [1, -2, 0.5] + 7 + np.array([0.05, 0.5, 1, 2, 3])[:, None] * noise
    x[..., DIM - effects :] += y[..., None]
    return x, y


def kept_dimensions(x, y, classes):
    mean, matrix = screen(x, y, classes)
    return round(((x - mean) @ matrix).reshape(-1, DIM).var(axis=0).sum().item(), 2)


def least_squares(x, y, classes):
    """The weights on x of a pooled fit to the screened features."""
    mean, matrix = map(np.asarray, screen(x, y, classes))
    features = (x - mean).reshape(-1, DIM) @ matrix
    return matrix @ np.linalg.lstsq(features, (y - y.mean()).ravel(), rcond=1e-3)[0]


@pytest.mark.slow
@pytest.mark.parametrize(("varying", "classes"), [(1, 2), (3, 2), (2, 3)])
def test_the_features_whose_class_means_vary_are_dropped_however_they_are_mixed(varying, classes):
    x, y = with_classes(0, varying, classes)
    mixing = np.random.default_rng(1).normal(size=(DIM, DIM)) * np.logspace(-1, 1, DIM)[:, None]
    assert kept_dimensions(x @ mixing + 5, y, classes) == DIM - varying
    on_features = mixing @ screen(x @ mixing + 5, y, classes)[1]
    assert abs(on_features[DIM - varying :]).max() < 0.03 * abs(on_features).max()


@pytest.mark.slow
@pytest.mark.parametrize("effects", [1, 3])
def test_a_regression_recovers_the_causal_weights(effects):
    x, y = with_numbers(0, effects)
    pooled = np.linalg.lstsq(np.c_[x.reshape(-1, DIM), np.ones(y.size)], y.ravel())[0]
    assert pooled[3:DIM].sum() > 0.5
    assert_allclose(least_squares(x, y, 0), [1, -2, 0.5, 0, 0, 0], atol=0.06)


@pytest.mark.slow
@pytest.mark.parametrize(("make", "classes"), [(with_classes, 2), (with_numbers, 0)])
def test_environments_that_agree_seldom_lose_a_direction(make, classes):
    kept = [kept_dimensions(*make(seed, 0), classes) for seed in range(100)]
    assert kept.count(DIM) >= 97


@pytest.mark.slow
def test_exact_targets_and_idle_columns_lose_nothing():
    x, _ = with_numbers(0, 0)
    x[..., 4], x[..., 5] = x[..., 3], 1
    assert_allclose(least_squares(x, 1e3 * x[..., 0], 0), [1e3, 0, 0, 0, 0, 0], atol=0.1)
    assert kept_dimensions(x, np.ones((ENVS, ROWS)), 0) == 4
    x[..., 0] = y = 1 * (x[..., 0] > np.linspace(-1, 1, ENVS)[:, None])
    assert kept_dimensions(x, y, 2) == 4


@pytest.mark.slow
@pytest.mark.parametrize(("make", "classes"), [(with_classes, 2), (with_numbers, 0)])
def test_padding_and_an_empty_environment_change_nothing(make, classes):
    x, y = make(0, 2)
    padding = [(1, 0), (0, 50)]
    padded = np.pad(x, [*padding, (0, 0)], constant_values=np.nan)
    labels, mask = np.pad(y, padding, constant_values=-1), np.pad(np.ones(y.shape, bool), padding)
    found = screen(padded, labels, classes, mask)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-3), found, screen(x, y, classes))


@pytest.mark.slow
def test_with_softmax_every_class_is_tested():
    x, y = with_classes(0, 0, classes=3)
    x[..., -1] += (y == 2) * np.arange(ENVS)[:, None]
    _, matrix = quick_jit(alg.ScreenedERM(nn.Dense(3), "softmax").fit_inputs)(Batch(x, y))
    assert abs(matrix[-1]).max() < 0.05 * abs(matrix).max()


def test_a_target_of_unknown_kind_is_refused():
    x, y = with_numbers(0, 0)
    with pytest.raises(InputError, match="named loss"):
        alg.ScreenedERM(alg.LinearModel(), lambda f, y: abs(f - y)).init(KEY, Batch(x, y))
    with pytest.raises(InputError, match="one target a row"):
        alg.ScreenedERM(nn.Dense(DIM), "squared").init(KEY, Batch(x, x))
    with pytest.raises(InputError, match="at least 2, or 0"):
        screened_whitening(x, y, classes=1)


@pytest.mark.slow
@pytest.mark.parametrize(("make", "loss"), [(with_classes, "logistic"), (with_numbers, "squared")])
def test_a_run_reads_neither_the_test_rows_nor_which_features_are_spurious(make, loss):
    train, validation, test, other = (Batch(*make(seed, 2)) for seed in range(4))
    experiment = linear.LinearExperiment(alg.ScreenedERM(alg.LinearModel(), loss), steps=20)
    (state, metrics), (other_state, other_metrics) = (
        quick_jit(run)(experiment, KEY, LinearData(train, validation, rows, basis))
        for rows, basis in ((test, np.eye(DIM)[4:]), (other, np.eye(DIM)[:2]))
    )
    jax.tree.map(assert_array_equal, state, other_state)
    assert_array_equal(metrics["validation_error"], other_metrics["validation_error"])
    assert (metrics["test_error"] != other_metrics["test_error"]).any()


@pytest.mark.slow
def test_one_setting_solves_all_six_problems():
    settings = {"n_envs": 6, "n_samples": 3000, "seeds": 3, "draws": 1, "steps": 1000}
    config = linear.Config(algorithms="screened_erm", hyperparameters={"lr": 0.01}, **settings)
    summary = linear.STUDY.run(config).data["summary"].query("metric == 'test_error'")
    errors = summary.set_index(["problem", "env"])["mean"]
    for suffix in ("", "s"):
        # The least error is the noise of five targets, whose scales are 1.5 and 2 there.
        assert_allclose(
            errors[f"example1{suffix}"][["E2", "E3"]], 5 * np.square([1.5, 2]), rtol=0.05
        )
        assert errors[f"example2{suffix}", "all"] < 0.02
        assert errors[f"example3{suffix}", "all"] < 0.0127 + 0.02
