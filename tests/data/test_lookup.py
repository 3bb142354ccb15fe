"""Lookups give what products with one-hot rows give."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ood_jax import algorithms, nets
from ood_jax.data import Dataset, Rows, Splitter
from ood_jax.data.lookup import looking_up, wide_columns
from ood_jax.data.one_hot import features_of
from ood_jax.data.rows import Scaling
from ood_jax.ops.fusion import SHARING
from ood_jax.studies import domains
from ood_jax.sweep import SharedData, run
from ood_jax.sweep.identity import Describer


def table(categories, seed=0, rows=90):
    """With missing codes, which are -1, and categories that the first 60 rows lack."""
    rng = np.random.default_rng(seed)
    columns = [rng.integers(-1, n, rows) if n else rng.normal(size=rows) for n in categories]
    x, y = np.stack(columns, 1).astype(np.float32), rng.integers(0, 2, rows)
    x[[3, 4, 70, 71], np.argmax(categories)] = 2.5, max(categories), 0.5, 1e10  # No categories.
    env = np.arange(rows) % 3
    dataset = Dataset(x, y, env, ("a", "b", "c"), ("no", "yes"), categories=tuple(categories))
    return dataset, Rows.of(dataset, y, 2)


def one_hot_by_hand(x, categories, training):
    parts = []
    for values, count in zip(x.T, categories, strict=True):
        if count:
            seen = np.isin(np.arange(count), values[:training])
            parts.append((values[:, None] == np.arange(count)) & seen)
        else:
            parts.append(((values - values[:training].mean()) / values[:training].std())[:, None])
    return np.hstack(parts)


def test_the_widest_columns_are_looked_up_if_they_save_enough():
    def chosen(categories):
        return [one.column for one in wide_columns(categories)]

    assert chosen([0, 4, 5, 40]) == [2, 3]
    assert chosen([0, 11]) == chosen([6, 6]) == []
    assert chosen([*range(12, 30)]) == [*range(2, 18)]
    assert chosen([20, *[48] * 17]) == [*range(1, 18)]


@pytest.mark.slow
@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([0, 3, 12, 70]), max_size=3), st.integers(0, 3))
def test_products_and_their_gradients_are_those_of_one_hot_rows(others, place):
    categories = [*others[:place], 60, *others[place:]]
    dataset, rows = table(categories)
    dense = one_hot_by_hand(dataset.x, categories, 60)
    rng = np.random.default_rng(1)
    weights, slopes = rng.normal(size=(dense.shape[1], 4)), rng.normal(size=(90, 4))

    @jax.jit
    def found(rows):
        scaling = Scaling.fit(rows, jnp.arange(90) < 60)

        def compute():
            x = scaling.inputs(rows, jnp.arange(90).reshape(3, 30)).reshape(90, -1)
            product, backward = jax.vjp(lambda w: x @ w, jnp.array(weights))
            swapped = jax.lax.dot_general(jnp.array(weights), x, (((0,), (1,)), ((), ())))
            return product, backward(jnp.array(slopes))[0], swapped, x

        return looking_up(rows.wide, compute)

    expected = dense @ weights, dense.T @ slopes, (dense @ weights).T, dense
    for ours, theirs in zip(found(rows), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("shares_rows", [True, False])
def test_runs_side_by_side_get_their_own_gradients(shares_rows):
    categories, rng = [0, 20, 3, 7], np.random.default_rng(1)
    dataset, rows = table(categories)
    dense, slopes = one_hot_by_hand(dataset.x, categories, 60), rng.normal(size=(2, 3, 40, 4))
    indices = rng.integers(0, 90, (2, 1 if shares_rows else 3, 40))

    def gradient(rows, indices, slopes):
        def compute():
            x = Scaling.fit(rows, jnp.arange(90) < 60).inputs(rows, indices)
            return jax.grad(lambda w: ((x @ w) * slopes).sum())(jnp.zeros((31, 4)))

        return looking_up(rows.wide, compute)

    row = jax.vmap(gradient, (None, None if shares_rows else 0, 0))
    with SHARING(True):
        found = jax.jit(jax.vmap(row, (None, 0, 0)))(rows, indices.squeeze(), slopes)
    np.testing.assert_allclose(found, dense[indices].swapaxes(2, 3) @ slopes, atol=1e-4)


@pytest.mark.slow
def test_a_gradient_by_lookup_has_a_gradient_of_its_own():
    _, rows = table([0, 20, 3, 7])

    def total(shift, rows):
        def compute():
            x = Scaling.fit(rows, jnp.arange(90) < 60).inputs(rows, jnp.arange(40))
            return jax.grad(lambda w: jnp.tanh(x @ w + shift).sum())(jnp.zeros((31, 4)))

        return looking_up(rows.wide, compute).sum()

    slopes, shifts = jax.jit(jax.vmap(jax.grad(total), (0, None))), jnp.array([0.5, -1])
    with SHARING(True):
        found = slopes(shifts, rows)
    dense = one_hot_by_hand(rows.x, [0, 20, 3, 7], 60)[:40]
    expected = -8 * dense.sum() * np.tanh(shifts) / np.cosh(shifts) ** 2
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize("form", ["cpu", "default"])
def test_inputs_are_one_hot_however_they_are_built(form, monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda **forms: forms[form]())
    monkeypatch.setattr("ood_jax.data.rows.features_of", features_of.__wrapped__)
    categories = [0, 5, 1, 0, 3]
    dataset, rows = table(categories)
    inputs = jax.jit(lambda r: Scaling.fit(r, jnp.arange(90) < 6).inputs(r, jnp.arange(90)))(rows)
    expected = one_hot_by_hand(dataset.x, categories, 6)
    np.testing.assert_allclose(inputs, expected, atol=1e-5)


def experiment_of(method):
    learner = method(nets.MLP(2, (8,)), "softmax")
    return domains.DomainExperiment(learner, steps=5)


def test_a_step_on_a_cpu_never_builds_the_one_hot_rows():
    dataset, rows = table([0, 100, 3])
    data = SharedData(rows, Splitter.of(dataset, [2], 0.2))
    lowered = jax.jit(run).trace(experiment_of(algorithms.ERM), jax.random.key(0), data)
    text = lowered.lower().compile().as_text()
    assert not any(shape in text for shape in ("128,104]", "[104,128]", "[104,1,128]", "[13312]"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ERM", "IRMv1", "Mixup", "IGA"])
def test_a_run_equals_the_run_without_lookups(name):
    dataset, rows = table([0, 100, 3, 50])
    experiment, splitter = experiment_of(getattr(algorithms, name)), Splitter.of(dataset, [2], 0.2)
    ours, plain = (
        jax.jit(run)(experiment, jax.random.key(0), SharedData(given, splitter))
        for given in (rows, rows.replace(wide=()))
    )
    for found, expected in zip(*map(jax.tree.leaves, (ours, plain)), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_stored_runs_are_known_by_the_same_description():
    _, rows = table([100])
    assert rows.wide
    assert Describer()(rows) == Describer()(rows.replace(wide=()))
