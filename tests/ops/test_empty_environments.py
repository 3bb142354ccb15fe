"""An environment with no row changes no value and no gradient."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from compiling import quick_jit
from numpy.testing import assert_allclose

from ood_jax import ops

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3, 6, 3)).astype(np.float32)
Y = RNG.integers(0, 3, (3, 6))
MASK = np.arange(6) < np.array([[6], [3], [5]])
LOSS = optax.softmax_cross_entropy_with_integer_labels


def spread(values):
    return jnp.stack([values.mean(axis=0), values.min(axis=0), values.max(axis=0)])


CASES = {
    "masked_mean": lambda x, y, m: spread(ops.masked_mean(x, m)),
    "masked_variance": lambda x, y, m: spread(ops.masked_variance(x, m)),
    "irm_derivatives": lambda x, y, m: spread(jnp.stack(ops.irm_derivatives(LOSS, x, y, m), 1)),
    "irm_penalty": lambda x, y, m: ops.irm_penalty(LOSS, x, y, m),
    "split_irm_penalty": lambda x, y, m: ops.split_irm_penalty(LOSS, x, y, m),
    "coral_penalty": lambda x, y, m: ops.coral_penalty(x, m),
    "mmd_penalty": lambda x, y, m: ops.mmd_penalty(x, m),
    "bottleneck_penalty": lambda x, y, m: ops.bottleneck_penalty(x, m),
    "sd_penalty": lambda x, y, m: ops.sd_penalty(x, m),
    "fishr_penalty": lambda x, y, m: ops.fishr_penalty(
        ops.head_gradient_variances(LOSS, x, x, y, m), m
    ),
    "whitening": lambda x, y, m: ops.whitening(x, m)[1],
    "isr_mean_basis": lambda x, y, m: ops.isr_mean_basis(jax.lax.stop_gradient(x), y, 1, m),
    "cvar": lambda x, y, m: ops.cvar(x[..., 0].ravel(), 0.3, m.ravel()),
    "chi_square_risk": lambda x, y, m: ops.chi_square_risk(x[..., 0].ravel(), 0.3, m.ravel()),
    # These take a value per environment, which is NaN for the empty one.
    "vrex_penalty": lambda x, y, m: ops.vrex_penalty(x[:, 0, 0], m),
    "quantile_risk": lambda x, y, m: ops.quantile_risk(x[:, 0, 0], 0.8, m.any(axis=1)),
    "log_quantile_risk": lambda x, y, m: ops.quantile_risk(x[:, 0, 0], -3.0, m),
    "iga_penalty": lambda x, y, m: ops.iga_penalty({"w": x[:, :3]}, m),
    "and_mask": lambda x, y, m: ops.and_mask(x[:, :3], 0.9, m),
    "rescaled_and_mask": lambda x, y, m: ops.rescaled_and_mask(x[:, :3], 1.0, m),
    "sand_mask": lambda x, y, m: ops.sand_mask(x[:, :3], 0.3, 1.0, m),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient_equal_those_without_the_environment(name):
    def both(x, y, mask):
        value, pull_back = jax.vjp(lambda x: CASES[name](x, y, mask), x)
        return value, pull_back(jnp.ones_like(value))[0]

    # The mask is concrete here, so no code for empty environments is traced.
    value, gradient = quick_jit(lambda x: both(x, Y, MASK))(X)
    traced = quick_jit(both)
    for place in (0, 2):
        fillers = zip((X, Y, MASK), (np.nan, -1, False), strict=True)
        found = traced(*(np.insert(array, place, filler, axis=0) for array, filler in fillers))
        assert np.isfinite(value).all()
        assert_allclose(found[0], value, rtol=1e-4, atol=1e-5)
        assert_allclose(found[1], np.insert(gradient, place, 0, axis=0), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["vrex_penalty", "mmd_penalty", "coral_penalty", "iga_penalty"])
def test_one_environment_that_is_left_has_nothing_to_differ_from(name):
    mask = MASK & np.array([[False], [True], [False]])
    value, gradient = quick_jit(jax.value_and_grad(lambda x: CASES[name](x, Y, mask)))(X)
    assert value == 0
    assert not gradient.any()


@pytest.mark.slow
def test_an_absent_group_keeps_its_weight_and_the_others_divide_the_rest():
    q, risks = np.array([0.1, 0.6, 0.3]), np.array([0.2, np.nan, 1.1])
    present = ~np.isnan(risks)
    grown = np.array([0.1 * np.exp(0.2), 0.3 * np.exp(1.1)])
    found = np.exp(ops.group_dro_update(np.log(q), risks, 1.0, present))
    assert_allclose(found, np.insert(0.4 * grown / grown.sum(), 1, 0.6), rtol=1e-5)
    found = ops.worst_group_update(q, risks, 2, present)
    assert_allclose(found, [0.4 * 1 / 5, 0.6, 0.4 * 4 / 5], rtol=1e-5)
