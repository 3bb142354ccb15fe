import functools

import flax.linen as nn
import jax
import numpy as np
import pytest
from compiling import quick_jit

from ood_jax import algorithms as alg
from ood_jax import nets
from ood_jax.data import Batch
from ood_jax.errors import InputError

nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
KEY, X = jax.random.key(0), np.ones((2, 3), np.float32)
LAYER = nnx.Linear(3, 3, rngs=nnx.Rngs(0))


def closed_over(layer):
    return lambda x: layer(x)


@pytest.mark.parametrize("runner", [nets.NFM, nets.Stages])
@pytest.mark.parametrize(
    "stages",
    [
        lambda: [nn.Dense(3), LAYER],
        lambda: nnx.Sequential(LAYER),
        lambda: [nn.Sequential([LAYER, nn.relu])],
        lambda: [closed_over(LAYER)],
        lambda: [lambda x: nn.relu(LAYER(x))],
        lambda: [functools.partial(LAYER.__call__)],
    ],
)
def test_nnx_stages_are_refused(runner, stages):
    with pytest.raises(InputError, match="NNX module"):
        jax.eval_shape(runner(stages()).init, KEY, X)


def test_so_are_nnx_parts_of_other_linen_models():
    with pytest.raises(InputError, match="NNX module"):
        nets.ImageClassifier(LAYER, 2).init(KEY, X)
    with pytest.raises(InputError, match="NNX module"):
        alg.ERM(nn.Sequential([LAYER, nn.Dense(1)]), "squared").init(KEY, Batch(X[None], X[:1, :2]))


@pytest.mark.slow
def test_a_bridged_stage_trains():
    model = nets.NFM([nnx.bridge.to_linen(nnx.Linear, 3, 3)], head_size=2, batch_norm=False)
    gradient = quick_jit(lambda: jax.grad(lambda v: model.apply(v, X).sum())(model.init(KEY, X)))()
    assert (gradient["params"]["stage0"]["kernel"] == 2).all()
