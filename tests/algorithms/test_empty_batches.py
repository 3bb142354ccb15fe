"""A learner steps on a batch with an empty environment as on the batch without it."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import quick_jit
from numpy.testing import assert_allclose

from ood_jax import algorithms as alg
from ood_jax.algorithms import Needs
from ood_jax.algorithms.core.needs import CENSUS
from ood_jax.data import stack_environments, with_census
from ood_jax.studies import linear
from ood_jax.studies.domains import ALGORITHMS

pytestmark = pytest.mark.slow

KEY = jax.random.key(3)
RNG = np.random.default_rng(0)
PAIRS = [(RNG.normal(size=(n, 3)) + n / 9, RNG.integers(0, 2, n)) for n in (6, 9, 4)]
EMPTY = 1
WITHOUT = stack_environments(PAIRS)._replace(sizes=jnp.array([60, 9, 40]))
WITH = stack_environments([*PAIRS[:EMPTY], ([], []), *PAIRS[EMPTY:]])
WITH = WITH._replace(
    x=jnp.where(WITH.mask[..., None], WITH.x, jnp.nan),
    y=jnp.where(WITH.mask, WITH.y, -1),
    sizes=jnp.array([60, 500, 9, 40]),
)
# Each of these differs from another entry only by a number or by a wrapper.
ALIKE = ("sqrt_reweight", "cb_loss", "vanilla_crt", "sma", "swad", "diwa", "lp_ft", "wise_ft")
SETTINGS = {
    "cdann": {"critic_width": 4, "critic_depth": 2},
    "dann_uda": {"critic_width": 4, "critic_depth": 2},
    "xrm": {"pairs": 1},
    "afr": {"head_steps": 5},
    "self": {"head_steps": 5, "chosen_rows": 5},
    "group_dro": {"eta": 1.0, "adjustment": 1.0},
    "dann": {"critic_width": 4, "critic_depth": 2, "gradient_penalty": 1.0},
    "mldg": {"n_meta_test": 1},
    "eqrm": {"lr_after": 0.01},
    "mixup": {"alpha": 2.0},
    "dfr": {"head_steps": 5},
    "isr_mean": {"dim_inv": 2},
}


class Net(nn.Module):
    outputs: int = 2

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.outputs)(nn.tanh(nn.BatchNorm()(nn.Dense(4, use_bias=False)(x))))


def trained(learner, state, batch):
    """The predictions, the optimiser's moments of the gradients, and the risks."""
    rows = learner.prepare(batch)
    keys = jax.random.split(KEY, 4)
    state, metrics = jax.lax.scan(lambda old, key: learner.step(key, old, rows), state, keys)
    outputs = learner.predict(learner.finish(state, batch), WITHOUT.x[1])
    return outputs, state.opt_state, state.model_state, metrics


def supplied(batch, learner):
    if learner.needs & CENSUS:
        batch = with_census(batch, 2)
    return batch._replace(
        unlabelled=WITHOUT.x[0, :4] if Needs.UNLABELLED in learner.needs else None
    )


def widened(layer):
    """A layer that names the environments, with an output for the empty one."""
    leaves = [jnp.insert(leaf, EMPTY, 1.0, axis=-1) for leaf in layer]
    return alg.Head(*leaves) if isinstance(layer, alg.Head) else tuple(leaves)


def assert_same_training(learner):
    given, padded = (supplied(batch, learner) for batch in (WITHOUT, WITH))
    without, full = quick_jit(lambda: (learner.init(KEY, given), learner.init(KEY, padded)))()
    if isinstance(learner, alg.DANN):
        layers, *vectors = without.extra[0] if isinstance(learner, alg.CDANN) else without.extra[:1]
        layers = [*layers[:-1], widened(layers[-1])]
        full = full.replace(extra=((layers, *vectors) if vectors else layers, full.extra[1]))
    if isinstance(learner, alg.ADRMX):
        parts = dict(without.extra.params)
        parts["environments"] = widened(parts["environments"])
        parts["critic"] = [*parts["critic"][:-1], widened(parts["critic"][-1])]
        full = full.replace(extra=full.extra._replace(params=parts))
    if isinstance(learner, alg.CLRG):  # It has a player for each environment.
        players = jax.tree.map(lambda leaf: jnp.insert(leaf, EMPTY, 0, axis=0), without.params)
        full = full.replace(params=players)
    # The first mask is concrete, so no code for empty environments is traced for it.
    expected = quick_jit(lambda state: trained(learner, state, given))(without)
    found = quick_jit(lambda state, batch: trained(learner, state, batch))(full, padded)
    assert np.isfinite(found[-1]["risks"]).all()
    found[-1]["risks"] = np.delete(found[-1]["risks"], EMPTY, axis=1)
    jax.tree.map(
        lambda a, b: assert_allclose(a, b, rtol=2e-3, atol=1e-5, equal_nan=False), found, expected
    )


@pytest.mark.parametrize("name", [name for name in ALGORITHMS if name not in (*ALIKE, "icp")])
def test_on_a_network_with_batch_norm(name):
    kind, defaults = ALGORITHMS[name]
    settings = {field: value for field, value in defaults.items() if field != "sampler"}
    settings |= dict.fromkeys(kind.schedule, 1) | SETTINGS.get(name, {})
    model, loss = (Net(1), "squared") if name == "anchor" else (Net(), "softmax")
    assert_same_training(kind(model, loss, lr=0.01, **settings))


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        *((name, "logistic") for name in linear.ALGORITHMS if name != "oracle"),
        ("iga", "squared"),
    ],
)
def test_on_the_tuned_path(name, loss):
    make = linear.ALGORITHMS[name]
    assert_same_training(make(alg.LinearModel(), loss, lr=0.01, **SETTINGS.get(name, {})))


@pytest.mark.parametrize("kind", [alg.MLDG, alg.SANDMask, alg.Mixup])
def test_one_environment_that_is_left_still_trains(kind):
    batch = WITH._replace(mask=WITH.mask & (np.arange(4) == 2)[:, None])
    learner = kind(alg.LinearModel(), "logistic")
    state = learner.init(KEY, batch)
    after, _ = quick_jit(learner.step)(KEY, state, batch)
    assert (abs(after.params["weight"] - state.params["weight"]) > 1e-4).all()
