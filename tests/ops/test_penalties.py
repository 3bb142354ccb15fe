import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from compiling import quick_jit
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from ood_jax import ops

pytestmark = pytest.mark.numbers

SEEDS = st.integers(0, 2**32 - 1)
LOSSES = jnp.array([1.0, 2.0, 3.0, 4.0, 10.0])
RISKS = jnp.array([0.2, 0.5, 1.1])
SOFTMAX = optax.softmax_cross_entropy_with_integer_labels


@pytest.mark.slow
def test_the_computed_values():
    f, y = jnp.array([[2, -1, 0.5, -3]]), jnp.array([[1.0, 0, 0, 1]])
    binary = optax.sigmoid_binary_cross_entropy
    pairs = [
        (ops.irm_penalty(binary, f, y), 0.442759),
        (ops.split_irm_penalty(binary, f, y), 0.047131),
        (ops.vrex_penalty(RISKS), 0.14),
        (jnp.exp(ops.group_dro_update(jnp.zeros(3), RISKS, 1.0)), (0.207923, 0.280667, 0.511409)),
        (ops.cvar(LOSSES, 0.3), 8),
        (ops.cvar(LOSSES, 1.0), 4),
        (ops.cvar(LOSSES, 0.0), 10),
        (ops.chi_square_risk(LOSSES, 0.1), 5.414214),
        (ops.chi_square_risk(LOSSES, 1.0), 8.431526),
        (ops.chi_square_risk(LOSSES, 0.0), 4),
        (ops.chi_square_risk(LOSSES, 2.0), 10),
        (ops.quantile_risk(RISKS, 0.75), 0.981733),
    ]
    for value, expected in pairs:
        assert_allclose(value, expected, atol=2e-6)
    assert_allclose(jax.grad(ops.quantile_risk)(RISKS, 0.75), (-0.046, 0.267, 0.780), atol=1e-3)


def ragged(seed, counts=(5, 2, 4)):
    """Each environment's rows; and all of them, scattered among rows of NaN, with the mask."""
    rng = np.random.default_rng(seed)
    rows = [rng.normal(size=(n, 3)) * rng.uniform(0.1, 2) + rng.normal(size=3) for n in counts]
    mask = np.array([rng.permutation(7) < n for n in counts])
    padded = np.full((len(counts), 7, 3), np.nan, np.float32)
    padded[mask] = np.concatenate(rows)
    return rows, padded, mask


def labels_of(z):
    return jnp.nan_to_num(z[..., 0] > z[..., 1]).astype(int)


def slopes(f):
    return special.softmax(f, axis=1) - np.eye(3)[labels_of(f)]


def over_pairs(distance, rows):
    return np.mean([distance(a, b) for a, b in itertools.combinations(rows, 2)])


def coral(a, b):
    return np.mean((a.mean(0) - b.mean(0)) ** 2) + np.mean((np.cov(a.T) - np.cov(b.T)) ** 2)


def mmd(a, b):
    def kernel(a, b):
        distances = ((a[:, None] - b) ** 2).sum(-1)
        return sum(np.exp(-g * distances) for g in (1e-3, 1e-2, 0.1, 1, 10, 100, 1e3)).mean()

    return kernel(a, a) + kernel(b, b) - 2 * kernel(a, b)


def split_irm(f):
    s = (slopes(f) * f).sum(axis=1)
    return s[::2].mean() * s[1::2].mean()


def fishr(rows):
    variances = [
        np.var([np.outer([*z**2, 1], g) for z, g in zip(f, slopes(f), strict=True)], axis=0)
        for f in rows
    ]
    return np.var(variances, axis=0).mean()


PENALTIES = {
    "coral": (ops.coral_penalty, lambda rows: over_pairs(coral, rows)),
    "mmd": (ops.mmd_penalty, lambda rows: over_pairs(mmd, rows)),
    "bottleneck": (ops.bottleneck_penalty, lambda rows: np.mean([z.var(0, ddof=1) for z in rows])),
    "sd": (ops.sd_penalty, lambda rows: np.mean(np.concatenate(rows) ** 2)),
    "irm": (
        lambda f, mask: ops.irm_penalty(SOFTMAX, f, labels_of(f), mask),
        lambda rows: np.mean([(slopes(f) * f).sum(axis=1).mean() ** 2 for f in rows]),
    ),
    "split_irm": (
        lambda f, mask: ops.split_irm_penalty(SOFTMAX, f, labels_of(f), mask),
        lambda rows: np.mean([split_irm(f) for f in rows]),
    ),
    "fishr": (
        lambda f, mask: ops.fishr_penalty(
            ops.head_gradient_variances(
                SOFTMAX, ops.zero_padding(f, mask) ** 2, f, labels_of(f), mask
            )
        ),
        fishr,
    ),
    "cvar": (
        lambda z, mask: ops.cvar(z[..., 0].ravel(), 4 / 11, None if mask is None else mask.ravel()),
        lambda rows: np.sort(np.concatenate(rows)[:, 0])[-4:].mean(),
    ),
    "chi_square": (
        lambda z, mask: ops.chi_square_risk(
            z[..., 0].ravel(), 0.01, None if mask is None else mask.ravel()
        ),
        lambda rows: (x := np.concatenate(rows)[:, 0]).mean() + np.sqrt(0.02 * x.var()),
    ),
}
WITH_GRADIENT = {name: quick_jit(jax.value_and_grad(pair[0])) for name, pair in PENALTIES.items()}


@pytest.mark.parametrize("name", PENALTIES)
@given(SEEDS)
def test_a_padded_penalty_equals_a_numpy_loop_over_the_real_rows(name, seed):
    rows, padded, mask = ragged(seed)
    value, gradient = WITH_GRADIENT[name](padded, mask)
    assert_allclose(value, PENALTIES[name][1](rows), rtol=2e-4, atol=1e-5)
    assert not np.asarray(gradient)[~mask].any()
    direction = [np.random.default_rng(0).normal(size=z.shape) for z in rows]
    ends = [
        PENALTIES[name][1]([z + step * d for z, d in zip(rows, direction, strict=True)])
        for step in (-1e-6, 1e-6)
    ]
    slope = np.sum(gradient[mask] * np.concatenate(direction))
    assert_allclose(slope, np.diff(ends)[0] / 2e-6, rtol=5e-3, atol=1e-3)


@pytest.mark.parametrize("name", PENALTIES)
def test_padding_changes_no_value_and_no_gradient(name):
    rows, padded, mask = ragged(0, (4, 4, 4))
    plain, gradient = WITH_GRADIENT[name](jnp.array(rows), None)
    value, padded_gradient = WITH_GRADIENT[name](padded, mask)
    assert_allclose(value, plain, rtol=1e-5)
    assert_allclose(padded_gradient[mask], gradient.reshape(-1, 3), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("counts", [(1, 3, 4), (1, 1, 1), (1,)])
def test_one_row_or_one_environment_gives_no_nan(name, counts):
    value, gradient = WITH_GRADIENT[name](*ragged(1, counts)[1:])
    assert np.isfinite(value)
    assert np.isfinite(gradient).all()
    assert value == 0 or len(counts) > 1 or name not in ("coral", "mmd")


@pytest.mark.slow
def test_a_one_row_environment_has_no_covariance_to_match():
    rows, padded, mask = ragged(2, (1, 3, 4))
    means = over_pairs(lambda a, b: np.mean((a.mean(0) - b.mean(0)) ** 2), rows)
    covariances = np.mean((np.cov(rows[1].T) - np.cov(rows[2].T)) ** 2)
    assert_allclose(ops.coral_penalty(padded, mask), means + covariances, rtol=1e-5)


CHI_SQUARE = quick_jit(jax.value_and_grad(ops.chi_square_risk))


@pytest.mark.slow
@given(st.lists(st.integers(0, 6), min_size=9, max_size=9), st.floats(0.01, 6))
def test_chi_square_meets_its_dual_with_feasible_weights(values, rho):
    losses = np.array(values) / 3
    value, weights = CHI_SQUARE(losses, rho)

    def dual(t):
        return t + np.sqrt((1 + 2 * rho) * np.mean(np.maximum(losses - t, 0) ** 2))

    bounds = {"bounds": (-30, losses.max()), "method": "bounded", "options": {"xatol": 1e-9}}
    assert_allclose(value, optimize.minimize_scalar(dual, **bounds).fun, atol=1e-5)
    assert weights.min() >= 0
    assert_allclose(weights.sum(), 1, atol=1e-6)
    assert 0.5 * np.mean((9 * weights - 1) ** 2) <= rho + 1e-4


QUANTILE = quick_jit(jax.value_and_grad(ops.quantile_risk))


@given(SEEDS, st.floats(0.05, 0.99))
def test_the_quantile_solves_its_equation(seed, alpha):
    risks = np.random.default_rng(seed).uniform(size=4)
    value, gradient = QUANTILE(risks, alpha)
    width = 1.06 * risks.std(ddof=1) * 4**-0.2
    assert_allclose(stats.norm.cdf((value - risks) / width).mean(), alpha, atol=1e-5)
    # The quantile moves with a shift of the risks, and scales with them.
    assert_allclose([gradient.sum(), gradient @ risks], [1, value], atol=1e-4)
    assert_allclose(QUANTILE(risks, -8.0)[0], risks.mean() + 4 * width, rtol=1e-5)


@pytest.mark.slow
def test_equal_risks_and_losses_are_their_own_robust_risk():
    for function in (QUANTILE, CHI_SQUARE):
        value, gradient = function(jnp.full(3, 0.7), 0.75)
        assert_allclose(value, 0.7, rtol=1e-6)
        assert_allclose(gradient, 1 / 3, rtol=1e-6)


@pytest.mark.parametrize("risk", [ops.cvar, ops.chi_square_risk, ops.quantile_risk])
def test_a_nan_stays_visible(risk):
    assert np.isnan(risk(LOSSES.at[1].set(np.nan), 0.3))


@pytest.mark.slow
@given(SEEDS, st.sampled_from([0.2, 0.5, 1.0]))
def test_gradient_masks_equal_their_formulas(seed, tau):
    g = np.random.default_rng(seed).normal(size=(4, 5, 2)).astype(np.float32)
    agreement = abs(np.sign(g).mean(axis=0))
    smooth = np.maximum(0, np.tanh(0.7 * (agreement - tau) / g.var(axis=0, ddof=1)))
    masks = [
        (ops.rescaled_and_mask(g, tau), agreement >= tau),
        (ops.sand_mask(g, tau, 0.7), smooth),
    ]
    for ours, mask in masks:
        assert_allclose(ours, mask * g.mean(axis=0) / (1e-10 + mask.mean()), rtol=1e-4, atol=1e-6)
