"""Inputs that are a dict of arrays, for every method."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ood_jax import nets
from ood_jax.algorithms import DFR, Mixup, Needs
from ood_jax.data import Batch, stack_environments, with_census
from ood_jax.errors import InputError
from ood_jax.studies import domains

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
METHODS = {method.name: method for method in domains.Config(algorithms="networks").methods}
PAIRS = [(RNG.integers(0, 4, (rows, 3)), np.arange(rows) % 2) for rows in (6, 4, 5)]


class Joining(nn.Module):
    """Reads an array, or a dict of its columns."""

    hidden: tuple = (4,)

    @nn.compact
    def __call__(self, x):
        x = jnp.column_stack([x["a"], x["b"]]) if isinstance(x, dict) else x
        return nets.MLP(2, self.hidden)(x.astype(float))


def in_parts(dtype):
    pairs = [(x.astype(dtype), y) for x, y in PAIRS]
    return stack_environments([({"a": x[:, :2], "b": x[:, 2]}, y) for x, y in pairs])


def trained(learner, batch):
    state = learner.finish(learner.step(KEY, learner.init(KEY, batch), batch)[0], batch)
    return state.params, learner.predict(state, batch.inputs_of(-1))


@pytest.mark.parametrize(
    "name", ["erm", *(pytest.param(n, marks=pytest.mark.slow) for n in ("iga", "mixup", "dfr"))]
)
def test_a_dict_of_columns_trains_as_their_array_does(name):
    (learner,) = METHODS[name].draws(Joining(), "softmax", 1, 10)
    whole = stack_environments([(x.astype(float), y) for x, y in PAIRS])
    found = jax.jit(lambda *both: [trained(learner, one) for one in both])(whole, in_parts(float))
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), *found)


@pytest.mark.slow
def test_every_method_takes_a_dict_of_ids():
    batch = with_census(in_parts(np.int32), 2)
    batch = batch._replace(unlabelled=batch.inputs_of(0))
    for method in METHODS.values():
        (learner,) = method.draws(Joining(), "softmax", 1, 10)
        if Needs.RAW_INPUTS in learner.needs or learner.inapplicable(3):
            with pytest.raises(InputError):
                learner.init(KEY, batch)
        else:
            assert jax.eval_shape(trained, learner, batch)[1].shape == (6, 2)


@pytest.mark.slow
def test_mixup_on_ids_mixes_the_outputs_which_for_a_linear_model_is_the_same():
    @jax.jit
    def direction(batch):
        learner = Mixup(Joining(hidden=()), "softmax", alpha=5.0)
        return learner.direction(KEY, learner.init(KEY, batch), batch)

    by_outputs, by_inputs = direction(in_parts(np.int32)), direction(in_parts(float))
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), by_outputs, by_inputs)


def test_a_mean_over_the_inputs_own_mask_is_finite_on_padding():
    batch = stack_environments([({"ids": x, "mask": x >= 0}, y) for x, y in PAIRS])
    x = batch.safe_inputs
    assert x["mask"].all()
    assert np.array_equal(x["ids"][batch.mask], batch.x["ids"][batch.mask])


@pytest.mark.slow
def test_dfr_fits_the_same_head_with_more_features_than_rows():
    learner = DFR(nets.MLP(2, ()), "softmax", head_steps=20)
    x, y = RNG.normal(size=(1, 4, 6)), np.array([[0, 1, 1, 0]])
    few, doubled = Batch(x, y), Batch(np.tile(x, (1, 2, 1)), np.tile(y, 2))
    assert_allclose(*(jax.jit(trained)(learner, one)[1][:4] for one in (few, doubled)), atol=1e-4)


def test_environments_of_pytrees_are_padded():
    x = np.arange(4).reshape(2, 2), np.ones(2)
    batch = stack_environments([(x, [0, 1]), ([], []), ((x[0][:1], x[1][:1]), [1])])
    assert batch.x[0].tolist() == [[[0, 1], [2, 3]], [[0, 0], [0, 0]], [[0, 1], [0, 0]]]
    assert (batch.layout, batch.counts.tolist()) == ((3, 2), [2, 0, 1])
    with pytest.raises(InputError, match="1 inputs and 2 targets"):
        stack_environments([({"a": x[0], "b": x[1][:1]}, [0, 1])])
