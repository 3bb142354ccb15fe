import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from compiling import quick_jit
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ood_jax import ops

seeds = st.integers(0, 2**32 - 1)
logistic = optax.sigmoid_binary_cross_entropy
irm_with_gradient = quick_jit(jax.value_and_grad(ops.irm_penalty, 1), static_argnums=0)


def padded(rng, *shape):
    """Values with NaN in the padding, their mask, and each environment's real rows."""
    values = rng.normal(size=(3, 12, *shape)).astype(np.float32)
    mask = np.arange(12) < rng.integers(6, 13, size=(3, 1))
    values[~mask] = np.nan
    return values, mask, [rows[real] for rows, real in zip(values, mask, strict=True)]


@pytest.mark.slow
def test_irm_penalty_on_a_worked_example():
    outputs, targets = jnp.array([[2, -1, 0.5, -3]]), jnp.array([[1.0, 0, 0, 1]])
    assert ops.irm_penalty(logistic, outputs, targets) == pytest.approx(0.442759, abs=1e-6)


@pytest.mark.slow
def test_irm_penalty_of_softmax_has_its_closed_form():
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(size=(2, 7, 4)), rng.integers(4, size=(2, 7))
    probabilities = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    expected = (((probabilities - np.eye(4)[labels]) * logits).sum(-1).mean(-1) ** 2).mean()
    loss = optax.softmax_cross_entropy_with_integer_labels
    assert ops.irm_penalty(loss, logits, labels) == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
@given(seeds)
def test_irm_penalty_and_its_gradient_ignore_padding(seed):
    outputs, mask, rows = padded(np.random.default_rng(seed))
    targets = np.where(mask, 1.0, np.nan)
    value, gradient = irm_with_gradient(optax.squared_error, outputs, targets, mask)
    assert_allclose(value, np.mean([np.mean(2 * (f - 1) * f) ** 2 for f in rows]), rtol=1e-4)
    assert np.isfinite(gradient).all()
    assert not gradient[~mask].any()


def test_irm_penalty_refuses_a_loss_that_is_not_per_example():
    with pytest.raises(ValueError, match="per example"):
        ops.irm_penalty(lambda f, y: jnp.mean(f - y), jnp.ones((2, 3)), jnp.ones((2, 3)))


@given(seeds)
def test_masked_statistics_are_those_of_the_real_rows(seed):
    values, mask, rows = padded(np.random.default_rng(seed), 2)
    assert_allclose(ops.masked_mean(values, mask), [r.mean(0) for r in rows], atol=1e-6)
    assert_allclose(ops.masked_variance(values, mask), [r.var(0) for r in rows], rtol=1e-5)


@pytest.mark.slow
@given(seeds)
def test_whitening_gives_identity_covariance_across_scales(seed):
    rng = np.random.default_rng(seed)
    x, mask, _ = padded(rng, 4)
    x = (x * [0.003, 0.01, 1, 2] @ np.linalg.qr(rng.normal(size=(4, 4)))[0] + 1).astype(np.float32)
    mean, matrix = ops.whitening(x, mask)
    white = (x[mask] - mean) @ matrix
    assert_allclose(white.mean(0), 0, atol=1e-3)
    assert_allclose(np.cov(white.T, ddof=0), np.eye(4), atol=1e-3)


@pytest.mark.slow
def test_whitening_makes_no_feature_of_a_constant_or_repeated_column():
    column = np.random.default_rng(0).normal(size=(2, 100, 1)).astype(np.float32)
    x = np.concatenate([column, column, np.full_like(column, 0.1)], axis=-1)
    mean, matrix = ops.whitening(x)
    variances = np.linalg.eigvalsh(np.cov(((x - mean) @ matrix).reshape(-1, 3).T, ddof=0))
    assert_allclose(variances, [0, 0, 1], atol=1e-5)
    # Nor does a new row that breaks the pattern get a huge value.
    assert_allclose(np.array([1.0, -1.0, 5.0]) @ matrix, 0, atol=1e-5)


def test_whitening_ignores_the_units_of_a_column():
    x = np.random.default_rng(0).normal(size=(2, 100, 3)).cumsum(axis=-1)
    rescaled = x * [1e-4, 1, 1e6]
    (mean, matrix), (other_mean, other_matrix) = ops.whitening(x), ops.whitening(rescaled)
    assert_allclose((x - mean) @ matrix, (rescaled - other_mean) @ other_matrix, atol=1e-4)


@pytest.mark.slow
def test_isr_mean_basis_leaves_out_an_environment_without_class_1():
    x = np.random.default_rng(0).normal(size=(4, 5, 6))
    y = np.repeat([[1], [1], [1], [0]], 5, axis=1)
    assert_allclose(ops.isr_mean_basis(x, y, 2), ops.isr_mean_basis(x[:3], y[:3], 2), atol=1e-5)


@pytest.mark.slow
@given(seeds)
def test_isr_mean_basis_spans_the_directions_whose_class_mean_is_fixed(seed):
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(5, 5)))[0]
    means = np.concatenate([np.ones((6, 2)), rng.normal(size=(6, 3))], axis=1) @ rotation
    x = np.stack([means, rng.normal(size=(6, 5))], axis=1)
    basis = np.asarray(ops.isr_mean_basis(x, np.tile([1, 0], (6, 1)), dim_inv=2))
    assert_allclose(basis @ basis.T, rotation[:2].T @ rotation[:2], atol=1e-4)


def test_and_mask_is_strict_and_keeps_nan_visible():
    gradients = jnp.array([[1.0, 1, jnp.nan], [2, 1, 1], [3, 1, 1], [2, -7, 1]])
    assert_allclose(ops.and_mask(gradients, 0.5), [2, 0, np.nan])
    assert_allclose(ops.and_mask(gradients, 0.49), [2, -1, np.nan])


def test_iga_penalty_sums_over_a_pytree():
    assert ops.iga_penalty({"a": jnp.array([0.0, 2]), "b": jnp.array([[1.0], [5]])}) == 10
