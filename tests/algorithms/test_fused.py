"""The forms of the losses that the engine's hints select, against NumPy and autodiff."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import quick_jit
from numpy.testing import assert_allclose
from scipy.special import expit, logsumexp, softmax

from ood_jax import algorithms as alg
from ood_jax.algorithms.core.risks import fused, kernels
from ood_jax.algorithms.core.risks.autodiff import LOSSES
from ood_jax.data import Batch
from ood_jax.ops.fusion import FUSING, SHARING
from ood_jax.studies.linear import LinearExperiment
from ood_jax.sweep.experiment import generate, initial_state


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def sums(rows, theta):
    return fused.sigmoid_sums(jnp.unstack(fused.in_blocks(rows), axis=1), theta)


@pytest.mark.parametrize(("length", "seeds_first"), [(1, True), (1100, True), (33, False)])
def test_each_run_of_each_seed_sums_over_its_own_rows(length, seeds_first):
    rows, thetas = normal(2, 3, 4, length), normal(2, 5, 4)
    if seeds_first:
        mapped = jax.vmap(jax.vmap(sums, (None, 0)))
    else:
        mapped = jax.vmap(jax.vmap(sums), (None, 1), 1)
    weights = expit(np.einsum("sekn,srk->sren", rows.astype(float), thetas))
    expected = np.einsum("sren,sekn->srek", weights, rows)
    assert_allclose(quick_jit(mapped)(rows, thetas), expected, rtol=1e-5, atol=1e-4)


def panelled_sums(rows, theta):
    with SHARING(True):
        zeros = jnp.zeros((len(rows), rows.shape[2]))
        kernel = kernels.SignedRows.of(rows.swapaxes(1, 2), zeros, jnp.ones(len(rows)), None)
        kernel = kernels.for_shared_rows(kernel)
        assert type(kernel) is kernels.PanelledRows
        return kernel.gradients(theta)


@pytest.mark.parametrize("columns", [1, 11, 16])
def test_runs_that_share_their_rows_get_the_sums_of_numpy(columns):
    rows, thetas = normal(2, 3, columns, 37), normal(2, 5, columns)
    weights = expit(np.einsum("sekn,srk->sren", rows.astype(float), thetas))
    found = quick_jit(jax.vmap(jax.vmap(panelled_sums, (None, 0))))(rows, thetas)
    assert_allclose(found, np.einsum("sren,sekn->srek", weights, rows), rtol=1e-5, atol=1e-5)


def test_a_batch_prepared_in_the_data_or_the_first_state_keeps_its_structure():
    learner = alg.ERM(alg.LinearModel(), "logistic")
    batch = Batch(normal(2, 9, 3), (normal(2, 9) > 0).astype(np.float32))

    class Preparing(LinearExperiment):
        def init(self, key, data):
            return learner.prepare(batch)

    def both(key):
        data = generate(lambda key: learner.prepare(batch), key)
        return data, initial_state(Preparing(learner), key, None)

    usual = jax.eval_shape(both, jax.random.key(0))
    with SHARING(True):
        assert jax.eval_shape(learner.prepare, batch) == usual[0]
    with FUSING(True):
        assert jax.eval_shape(both, jax.random.key(0)) == usual
        assert jax.eval_shape(learner.prepare, batch) != usual[0]


@pytest.mark.slow
@pytest.mark.parametrize("form", [sums, panelled_sums])
def test_its_derivatives_are_those_of_autodiff_to_third_order_and_by_the_rows(form):
    def plain(rows, theta):
        return jnp.einsum("en,ekn->ek", jax.nn.sigmoid(theta @ rows), rows)

    def derivatives(function, rows, theta):
        def penalty(rows, theta):
            return jnp.square(function(rows, theta) @ theta).sum()

        slope = jax.grad(penalty, 1)
        twice = (mode(slope, 1)(rows, theta) for mode in (jax.jacfwd, jax.jacrev))
        return jax.grad(penalty, (0, 1))(rows, theta), *twice

    given = normal(2, 3, 7), normal(3)
    found, expected = (quick_jit(derivatives, static_argnums=0)(f, *given) for f in (form, plain))
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-4, atol=1e-4), found, expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hint", "dim", "kind"),
    [
        (FUSING, 3, kernels.SignedColumns),
        (FUSING, 30, kernels.StackedRows),
        (SHARING, 3, kernels.PanelledRows),
        (SHARING, 16, kernels.SignedRows),
    ],
)
def test_risks_equal_autodiff_with_soft_labels_padding_and_an_absent_environment(hint, dim, kind):
    mask = np.arange(40) < np.array([[40], [0], [17]])
    batch = Batch(np.where(mask[..., None], normal(3, 40, dim), np.nan), expit(normal(3, 40)), mask)
    learner = alg.IRMv1(alg.LinearModel(), "logistic")

    @quick_jit
    def quantities(params, rows):
        risks = learner.risks(params, rows)
        slope = jax.grad(lambda p: learner.objective(learner.risks(p, rows)))(params)
        return risks.values, risks.gradients, slope

    with hint(True):
        prepared = quick_jit(lambda rows: kernels.for_shared_rows(learner.prepare(rows)))(batch)
    assert type(prepared.terms.kernel) is kind
    params = {"weight": normal(dim) / dim**0.5, "bias": np.float32(0.3)}
    found, expected = quantities(params, prepared), quantities(params, batch)
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-4, atol=1e-5), found, expected)


def test_the_softmax_loss_and_its_gradient_gather_nothing():
    logits, labels = normal(6, 3) * np.float32([[1], [1], [1], [300], [300], [1]]), np.arange(6) % 3
    logits[5, 0] = -np.inf

    def total(logits):
        losses = LOSSES["softmax"](logits, labels)
        return losses.sum(), losses

    with FUSING(True):
        both = quick_jit(jax.grad(total, has_aux=True))
        assert "gather" not in str(both.trace(logits).jaxpr)
        slopes, losses = both(logits)
    assert_allclose(losses, logsumexp(logits, 1) - logits[np.arange(6), labels], rtol=1e-5)
    assert_allclose(slopes, softmax(logits, 1) - np.eye(3)[labels], atol=1e-6)
