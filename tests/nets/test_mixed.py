"""Mixed precision, against Flax's own bfloat16 layers and against products written out."""

import pickle
import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose, assert_array_equal

from ood_jax import algorithms, nets, ops
from ood_jax.algorithms.core.stateful import as_stateful
from ood_jax.data import Batch
from ood_jax.errors import InputError
from ood_jax.nets.mixed import in_bfloat16

KEY = jax.random.key(0)
X, W = np.random.default_rng(0).normal(size=(2, 6, 6)).astype(np.float32)


def rounded(x):
    return np.asarray(x).astype(jnp.bfloat16).astype(float)


def assert_is_product(value, a, b):
    """XLA may skip the rounding of a result, but never that of the operands."""
    assert_array_equal(rounded(value), rounded(rounded(a) @ rounded(b)))
    assert not np.array_equal(rounded(value), rounded(a @ b))


def operand_types(function, *arguments, platform="cuda"):
    """The types that the lowered products take and give."""
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()
    found = re.findall(r"stablehlo\.(?:dot_general|convolution).* : (.*)", text)
    return {kind for types in found for kind in re.findall(r"(b?f\d+)>", types)}


def test_a_product_and_its_derivatives_round_their_operands():
    value, backward = jax.vjp(lambda x, w: in_bfloat16(lambda: x @ w), X, W)
    slopes = backward(X)
    assert {array.dtype.name for array in (value, *slopes)} == {"float32"}
    assert_is_product(value, X, W)
    assert_is_product(slopes[0], X, W.T)
    assert_is_product(slopes[1], X.T, X)


INSIDE = {
    "jit": lambda x: jax.jit(jnp.matmul)(x, W),
    "checkpoint": jax.checkpoint(lambda x: x @ W),
    "scan": lambda x: jax.lax.scan(lambda h, _: (h @ W, None), x, length=1)[0],
    "cond": lambda x: jax.lax.cond(x[0, 0] > -9, lambda: x @ W, lambda: x),
    "while": lambda x: jax.lax.while_loop(lambda h: h[0, 0] == x[0, 0], lambda h: h @ W, x),
}


@pytest.mark.parametrize("function", INSIDE.values(), ids=INSIDE)
def test_it_reaches_into_control_flow_and_leaves_the_function_as_it_was(function):
    assert_is_product(in_bfloat16(lambda: function(jnp.asarray(X))), X, W)
    assert_allclose(function(jnp.asarray(X)), X @ W, atol=1e-5)


def test_named_precisions_and_integers_are_left_alone():
    whole = np.full((2, 2), 257, np.int32)
    exact = in_bfloat16(lambda: (jnp.dot(X, W, precision="highest"), jnp.dot(whole, whole)))
    assert_allclose(exact[0], X @ W, atol=1e-5)
    assert_array_equal(exact[1], whole @ whole)


def test_a_product_under_a_custom_derivative_is_refused_unless_it_names_its_precision():
    def layer(precision):
        times = jax.custom_vjp(lambda x: jnp.dot(x, W, precision=precision))
        times.defvjp(lambda x: (times(x), None), lambda _, slope: (slope @ W.T,))
        return lambda: times(X)

    with pytest.raises(InputError, match=r'inside a custom_vjp_call.*precision="highest"'):
        in_bfloat16(layer(None))
    assert_allclose(in_bfloat16(layer("highest")), X @ W, atol=1e-5)


class Small(nn.Module):
    dtype: type = jnp.float32

    @nn.compact
    def __call__(self, x, train=False):
        x = nn.Conv(4, (3, 3), use_bias=False, dtype=self.dtype)(x).astype(jnp.float32)
        x = nn.relu(nn.BatchNorm(use_running_average=not train)(x)).mean(axis=(1, 2))
        return nn.Dense(3, use_bias=False, dtype=self.dtype)(x).astype(jnp.float32)


@pytest.mark.slow
def test_a_network_equals_one_with_flaxs_bfloat16_layers_and_keeps_float32_variables():
    x = 50 + jax.random.normal(KEY, (8, 6, 6, 2))
    params, state = as_stateful(Small()).init(KEY, x)

    def training_pass(model):
        def loss(params):
            forward = as_stateful(model).apply(params, state, x, KEY)
            return (forward.outputs**2).sum(), forward

        return jax.jit(jax.grad(loss, has_aux=True))(params)

    models = nets.MixedPrecision(Small()), Small(jnp.bfloat16), Small()
    ours, flaxs, plain = (jax.tree.leaves(training_pass(model)) for model in models)
    assert {leaf.dtype.name for leaf in ours} == {"float32"}
    for own, expected in zip(ours, flaxs, strict=True):
        assert_allclose(own, expected, rtol=1e-5, atol=1e-7)
    assert not np.allclose(ours[-1], plain[-1], rtol=1e-5)


@pytest.mark.slow
def test_a_penalty_on_mixed_features_is_computed_in_float32():
    learner = algorithms.CORAL(nets.MixedPrecision(nets.MLP(2, (5,))), "softmax")
    batch = Batch(jnp.stack([X, 3 * W]), jnp.zeros((2, 6), int))

    @jax.jit
    def measure(key):
        risks = learner.risks(learner.init(key, batch).params, batch)
        return risks.features, learner.objective(risks) - risks.values.mean()

    features, penalty = measure(KEY)
    first, second = np.asarray(features, float)
    gaps = first.mean(axis=0) - second.mean(axis=0), np.cov(first.T) - np.cov(second.T)
    assert penalty.dtype == jnp.float32
    # bfloat16 rounds by up to 4e-3.
    assert_allclose(penalty, sum(np.square(gap).mean() for gap in gaps), rtol=1e-5)


MODELS = {
    "resnet": nets.ResNet((1,), True, 2, 4),
    "nnx": algorithms.NNXModel(lambda x, rngs: nnx.Conv(3, 2, (3, 3), rngs=rngs)),
}


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_second_derivatives_and_gradients_by_row_multiply_in_bfloat16_alone(model, platform):
    network, x = as_stateful(nets.MixedPrecision(model)), jnp.ones((2, 1, 8, 8, 3))
    params, state = jax.eval_shape(network.init, KEY, x[0])

    @ops.full_precision()
    def spread(params, state):
        by_row = jax.grad(lambda own, row: (network.apply(own, state, row).outputs ** 2).sum())
        return ops.iga_penalty(jax.vmap(by_row, (None, 0))(params, x))

    assert operand_types(jax.grad(spread), params, state, platform=platform) == {"bf16"}


def test_the_wrapper_stands_for_its_model():
    model = nets.MixedPrecision(nets.MLP(3))
    assert model.outputs == 3
    assert model.clone(outputs=4) == nets.MixedPrecision(nets.MLP(4))
    assert pickle.loads(pickle.dumps(model)) == model
