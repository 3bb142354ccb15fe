import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import quick_jit
from numpy.testing import assert_allclose

from ood_jax import algorithms as alg
from ood_jax import nets
from ood_jax.algorithms.core.stateful import as_stateful
from ood_jax.data import Batch
from ood_jax.errors import InputError

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(3, 2, size=(12, 4)).astype(np.float32)


def layers(x, **modes):
    x = nn.BatchNorm(use_running_average=modes.get("frozen"), momentum=0.5)(x)
    return nn.Dense(2)(nn.Dropout(0.5, deterministic=modes.get("frozen"))(x))


class ByArgument(nn.Module):
    @nn.compact
    def __call__(self, x, *, train):
        return layers(x, frozen=not train)


class ByInverseArgument(nn.Module):
    @nn.compact
    def __call__(self, x, deterministic=True):
        return layers(x, frozen=deterministic)


class ByField(nn.Module):
    training: bool = False

    @nn.compact
    def __call__(self, x):
        return layers(x, frozen=not self.training)


class WithoutFlag(nn.Module):
    @nn.compact
    def __call__(self, x):
        return layers(x)


def in_nnx(x, rngs):
    from flax import nnx

    class InNNX(nnx.Module):
        def __init__(self):
            self.norm = nnx.BatchNorm(x.shape[-1], momentum=0.5, rngs=rngs)
            self.dropout = nnx.Dropout(0.5, rngs=rngs)
            self.head = nnx.Linear(x.shape[-1], 2, rngs=rngs)

        def __call__(self, x):
            z = self.dropout(self.norm(x))
            return self.head(z), z

    return InNNX()


MODELS = [ByArgument(), ByInverseArgument(), ByField(), WithoutFlag(), alg.NNXModel(in_nnx)]


@pytest.fixture
def model(request):
    if isinstance(request.param, alg.NNXModel):
        # Flax 0.12.12 cannot import it beside JAX 0.12.2.
        pytest.importorskip("flax.nnx", exc_type=ImportError)
    return request.param


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__, indirect=True)
def test_dropout_and_batch_norm_follow_the_mode_and_ignore_padding(model):
    network = as_stateful(model)
    params, state = network.init(KEY, X)
    apply, mask = quick_jit(network.apply), np.arange(12) < 8
    first, second = (apply(params, state, X, jax.random.key(seed), mask) for seed in (1, 2))
    kept = np.asarray(first.features[:8] != 0)
    assert 0.2 < kept.mean() < 0.8
    assert (kept != (second.features[:8] != 0)).any()
    standard = (X[:8] - X[:8].mean(0)) / X[:8].std(0)
    assert_allclose(first.features[:8][kept], 2 * standard[kept], atol=1e-4)

    evaluated = apply(params, first.state, X)
    mean, variance = X[:8].mean(0) / 2, (1 + X[:8].var(0)) / 2
    assert_allclose(evaluated.features, (X - mean) / np.sqrt(variance), atol=1e-4)
    jax.tree.map(assert_allclose, evaluated.state, first.state)


@pytest.mark.slow
@pytest.mark.parametrize("model", [MODELS[0], MODELS[-1]], ids=["linen", "nnx"], indirect=True)
def test_vmapped_steps_carry_their_own_statistics_and_masks(model):
    learner, batch = alg.CORAL(model, "softmax"), Batch(X.reshape(2, 6, 4), np.eye(2, 6, dtype=int))

    def twice(key):
        state, first = learner.step(key, learner.init(KEY, batch), batch)
        return learner.step(key, state, batch)[0].model_state, first["objective"]

    state, objectives = quick_jit(jax.vmap(twice))(jax.random.split(KEY))
    assert objectives[0] != objectives[1]
    assert_allclose(jax.tree.leaves(state)[0], [0.75 * X.mean(0)] * 2, rtol=1e-5)


def test_a_module_that_always_trains_is_refused():
    class Stuck(nn.Module):
        @nn.compact
        def __call__(self, x):
            return layers(x, frozen=False)

    network = as_stateful(Stuck())
    with pytest.raises(InputError, match="`train` argument"):
        network.apply(*network.init(KEY, X), X)


@pytest.mark.parametrize(
    "model", [alg.LinearModel(), nn.Sequential([nn.Dense(3), lambda x: x.sum(axis=1)])]
)
def test_a_model_without_a_head_is_told_how_to_give_features(model):
    learner, batch = alg.CORAL(model, "squared"), Batch(X.reshape(2, 6, 4), jnp.ones((2, 6)))
    with pytest.raises(InputError, match=r"return \(outputs, features"):
        jax.eval_shape(lambda: learner.step(KEY, learner.init(KEY, batch), batch))


def test_the_mnist_network_has_the_published_size():
    model = nets.CNN(10, (64, 128, 128, 128), (1, 2, 1, 1))
    variables = jax.eval_shape(model.init, KEY, jnp.zeros((1, 28, 28, 1)))
    convolutions = 9 * (64 + 64 * 128 + 2 * 128**2) + 3 * (64 + 3 * 128)
    assert sum(leaf.size for leaf in jax.tree.leaves(variables)) == convolutions + 1290
