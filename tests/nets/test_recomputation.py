"""A ResNet computes its first stage again only when asked to, and no value changes by it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ood_jax.nets import ResNet, resnet
from ood_jax.ops.recomputation import RECOMPUTING


@pytest.mark.parametrize(
    ("is_asked", "side", "expected"), [(False, 224, 0), (True, 128, 0), (True, 224, 1)]
)
def test_only_large_maps_are_recomputed_and_only_when_asked(is_asked, side, expected):
    network, x = ResNet((1,), True, 2), jax.ShapeDtypeStruct((1, side, side, 3), jnp.float32)
    variables = jax.eval_shape(network.init, jax.random.key(0), x)
    with RECOMPUTING(is_asked):
        traced = jax.make_jaxpr(network.apply)(variables, x)
    assert [one.primitive.name for one in traced.eqns].count("remat2") == expected


@pytest.mark.slow
@pytest.mark.trains
def test_the_weights_the_gradient_and_the_batch_statistics_stay_the_same(monkeypatch):
    monkeypatch.setattr(resnet, "RECOMPUTED_VALUES", 0)
    network = ResNet((1, 1), False, 2, width=4)
    x = np.random.default_rng(0).normal(size=(3, 16, 16, 3)).astype(np.float32)

    @jax.jit
    def first_step(key):
        def loss(params):
            given = variables | {"params": params}
            logits, statistics = network.apply(given, x, True, mutable="batch_stats")
            return jnp.square(logits).sum(), statistics

        variables = network.init(key, x)
        return variables, jax.grad(loss, has_aux=True)(variables["params"])

    key = jax.random.key(0)
    expected = first_step(key)
    with RECOMPUTING(True):
        assert "remat2" in str(first_step.trace(key).jaxpr)
        found = first_step(key)
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-5, atol=1e-6), found, expected)
