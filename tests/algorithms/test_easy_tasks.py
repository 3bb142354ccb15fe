"""Methods at their defaults, on tasks that ERM solves. test_purposes.py trains the others."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ood_jax import nets
from ood_jax.data import stack_environments
from ood_jax.errors import InputError
from ood_jax.studies import domains
from ood_jax.sweep import repeat

pytestmark = [pytest.mark.slow, pytest.mark.trains]

KEY = jax.random.key(0)
STEPS = 1500
NAMES = [*domains.ALGORITHMS][: [*domains.ALGORITHMS].index("dfr") + 1]
METHODS = {method.name: method for method in domains.Config(algorithms=NAMES).methods}
NEED_TWO = {"sand_mask", "eqrm", "mldg"}


def easy(sizes, seed, regression=False):
    rng = np.random.default_rng(seed)
    pairs = []
    for rows in sizes:
        y = rng.normal(size=rows) if regression else np.arange(rows) % 2
        x = 0.3 * rng.normal(size=(rows, 3))
        x[:, 0] = y if regression else x[:, 0] + 4 * y - 2
        pairs.append((x, y))
    batch = stack_environments(pairs)
    return batch._replace(x=jnp.where(batch.mask[..., None], batch.x, jnp.nan))


@jax.jit
def predictions(learner, batch, x):
    def step(key, old):
        places = jax.random.randint(key, batch.mask.shape, 0, batch.counts.astype(int)[:, None])
        rows = jnp.arange(len(places))[:, None], places
        x = jnp.where(batch.mask[..., None], batch.x[rows], jnp.nan)
        return learner.step(key, old, batch._replace(x=x, y=batch.y[rows]))[0]

    state = learner.init(KEY, batch)
    state = repeat(step, KEY, state, 0, STEPS)
    is_finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(state)]).all()
    return learner.predict(learner.finish(state, batch), x), is_finite


@pytest.mark.parametrize("name", METHODS)
def test_classifies_from_unequal_environments_with_batch_norm_and_dropout(name):
    model = nets.MLP(2, (32,), dropout=0.1, batch_norm=True)
    (learner,) = METHODS[name].draws(model, "softmax", 1, STEPS)
    test = easy([200], 1)
    outputs, is_finite = predictions(learner, easy([60, 34], 0), test.x[0])
    assert is_finite
    assert (outputs.argmax(axis=1) == test.y[0]).mean() >= 0.95
    outputs, is_finite = predictions(learner, easy([60, 1], 0), test.x[0])
    assert is_finite
    assert np.isfinite(outputs).all()


@pytest.mark.parametrize("name", METHODS)
def test_regresses_from_one_environment_or_says_why_not(name):
    (learner,) = METHODS[name].draws(nets.MLP(1, (32,)), "squared", 1, STEPS)
    test, sizes = easy([200], 1, regression=True), [100]
    if name in NEED_TWO:
        with pytest.raises(InputError, match="needs at least two"):
            learner.init(KEY, easy(sizes, 0, regression=True))
        sizes = [100, 70]
    outputs, is_finite = predictions(learner, easy(sizes, 0, regression=True), test.x[0])
    assert is_finite
    assert np.mean((outputs[:, 0] - test.y[0]) ** 2) < 0.15
