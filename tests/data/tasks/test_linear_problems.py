"""The generators against the moments that their equations imply."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ood_jax.data import linear_problem, stack_environments
from ood_jax.errors import InputError

generate = jax.jit(lambda problem, key: problem(key))


def draw(name, seed=0, **sizes):
    return jax.device_get(generate(linear_problem(name, **sizes), jax.random.key(seed)))


def regress(inputs, targets):
    weights = np.linalg.lstsq(inputs, targets)[0]
    return weights, (targets - inputs @ weights).var(axis=0)


@pytest.mark.slow
def test_any_linear_models_errors_on_example1_are_affine_in_the_squared_scale():
    x, y, *_ = draw("example1s", n_samples=100_000).test
    weights = np.random.default_rng(0).normal(size=(10, 20))
    first, second, third = np.square(x @ weights + 0.5 - y[..., None]).mean(axis=1)
    assert_allclose((third - second) / (second - first), 1.75 / 2.24, atol=0.05)


@pytest.mark.slow
def test_example1_has_one_mechanism_and_the_published_noise():
    x, y, *_ = draw("example1").train
    fits = [regress(x[env, :, :5], y[env]) for env in range(3)]
    assert_allclose(x[..., :5].std(axis=(1, 2)), [0.1, 1.5, 2], rtol=0.02)
    assert_allclose([noise for _, noise in fits], 5 * np.array([0.1, 1.5, 2]) ** 2, rtol=0.05)
    assert_allclose(fits[0][0], fits[2][0], atol=0.12)
    assert_allclose(x[0, :, 5:].var(axis=0), 1, rtol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("effects_per_env", [False, True])
def test_example1_shares_its_effects_unless_asked(effects_per_env):
    x, y, *_ = draw("example1", dim_inv=1, dim_spu=2, effects_per_env=effects_per_env).train
    (second, noise), (third, _) = (regress(y[env, :, None], x[env, :, 1:]) for env in (1, 2))
    assert_allclose(noise, 1, rtol=0.05)
    assert np.allclose(second, third, atol=0.03) != effects_per_env


@pytest.mark.slow
def test_example2_has_the_published_shares_and_scales():
    x, y, *_ = draw("example2").train
    assert_array_equal(y, x[..., :5].sum(-1) > 0)
    assert_allclose(y.mean(1), [0.3, 0.5, 0.7], atol=0.015)
    assert_allclose(((x[..., 5:].sum(-1) > 0) == y).mean(1), [0.95, 0.97, 0.99], atol=0.007)
    assert_allclose(x[y == 1][:, :5].mean(0), 0.01, rtol=0.02)
    assert_allclose(x[y == 1][:, :5].var(0), 0.1 * 0.01**2, rtol=0.05)


@pytest.mark.slow
def test_example3_is_balanced_and_has_its_bayes_error():
    data = draw("example3")
    x, y, *_ = data.train
    assert_array_equal(y.sum(1), 5000)
    assert_allclose(x[y == 0][:, :5].mean(0), 0.1, atol=0.004)
    assert_allclose(((x[..., :5].sum(-1) < 0) != y).mean(), 0.0127, atol=0.002)
    shortcut = x[0][y[0] == 0][:, 5:].mean(0)
    assert_allclose(
        data.validation.x[0][data.validation.y[0] == 1][:, 5:].mean(0), -shortcut, atol=0.01
    )
    assert not np.allclose(x[1][y[1] == 0][:, 5:].mean(0), shortcut, atol=0.1)


@pytest.mark.parametrize("name", ["example1", "example2", "example3"])
def test_shuffling_breaks_the_spurious_link_and_nothing_else(name):
    def link(batch):
        return max(abs(np.corrcoef(column, batch.y[2])[0, 1]) for column in batch.x[2, :, 5:].T)

    plain, oracle = draw(name), draw(name, oracle=True)
    assert min(link(plain.train), link(plain.validation)) > 0.2
    assert max(link(plain.test), link(oracle.train), link(oracle.validation)) < 0.04
    assert_array_equal(oracle.test.x, plain.test.x)
    assert_array_equal(oracle.train.x[..., :5], plain.train.x[..., :5])
    assert_array_equal(np.sort(oracle.train.x, axis=1), np.sort(plain.train.x, axis=1))
    assert not np.allclose(plain.train.x, plain.validation.x, atol=1e-3)


def test_scrambling_is_one_rotation_of_every_split():
    plain, scrambled = draw("example2"), draw("example2s")
    rotation = np.linalg.lstsq(plain.train.x[0].astype(float), scrambled.train.x[0])[0]
    assert_allclose(rotation @ rotation.T, np.eye(10), atol=1e-4)
    assert abs(rotation).max() < 0.99
    assert_allclose(plain.test.x @ rotation, scrambled.test.x, atol=1e-4)
    assert_allclose(scrambled.test.x @ scrambled.spurious_basis.T, plain.test.x[..., 5:], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["example1s", "example2s", "example3s"])
@pytest.mark.parametrize(("n_envs", "dim_inv", "dim_spu"), [(1, 2, 0), (5, 1, 4)])
def test_any_size(name, n_envs, dim_inv, dim_spu):
    data = draw(name, n_envs=n_envs, dim_inv=dim_inv, dim_spu=dim_spu, n_samples=7)
    assert data.test.x.shape == (n_envs, 7, dim_inv + dim_spu)
    assert data.spurious_basis.shape == (dim_spu, dim_inv + dim_spu)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(data))


@pytest.mark.parametrize(
    ("sizes", "message"),
    [({"dim_spu": -1}, "dim_spu"), ({"n_envs": 2.5}, "whole"), ({"n_samples": 10**9}, "limit")],
)
def test_bad_sizes_are_refused(sizes, message):
    with pytest.raises(InputError, match=message):
        linear_problem("example1", **sizes)


def test_an_empty_environment_is_all_padding_and_an_empty_batch_is_refused():
    rows, none = (np.ones((2, 3)), np.ones(2)), (np.ones((0, 3)), np.ones(0))
    assert stack_environments([rows, none]).mask.tolist() == [[True, True], [False, False]]
    with pytest.raises(InputError, match="at least one row"):
        stack_environments([none, none])
