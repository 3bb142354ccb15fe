"""Integer inputs may be ids, so they reach a model as they are."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ood_jax import algorithms as alg
from ood_jax import data
from ood_jax.errors import InputError

KEY = jax.random.key(0)
IDS = np.random.default_rng(0).integers(0, 9, (40, 3))
Y, ENV = IDS[:, 0] % 2, np.arange(40) % 2


class Embedded(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(nn.Embed(9, 4)(x).reshape(len(x), -1))


def rows_and_split(dataset):
    rows = data.Rows.of(dataset, dataset.y, 2)
    return rows, jax.jit(data.Splitter.of(dataset, [], 0.0).__call__)(KEY, rows)


@pytest.mark.slow
@pytest.mark.parametrize(
    "x", [IDS, IDS.astype(np.uint8), IDS[..., None], IDS + 2**30], ids=["64", "8", "3d", "large"]
)
def test_ids_pass_unchanged_from_an_npz_to_a_batch(x, tmp_path):
    np.savez(tmp_path / "ids.npz", x=x, y=Y, env=ENV)
    rows, split = rows_and_split(data.read_npz(tmp_path / "ids.npz"))
    batch = jax.jit(data.Sampler(rows=20, whole=True))(KEY, rows, split)
    assert batch.x.dtype == np.int32
    assert_array_equal(batch.x.reshape(x.shape), x[split.order])


@pytest.mark.slow
def test_as_quantities_they_are_standardised():
    rows, split = rows_and_split(data.Dataset.from_arrays(1000 * IDS, Y, ENV))
    found = split.scaling.inputs(rows.as_quantities(), np.arange(40))
    assert_allclose(found, (IDS - IDS.mean(axis=0)) / IDS.std(axis=0), atol=1e-5)


def test_integers_that_do_not_fit_are_floats_with_a_note():
    dataset = data.Dataset.from_arrays(IDS + 2**40, Y)
    assert dataset.x.dtype == np.float32
    assert "32 bits" in dataset.notes[0]


@pytest.mark.slow
def test_an_embedding_learns_from_them_and_mixup_is_refused():
    batch = data.Batch(IDS.reshape(2, 20, 3), Y.reshape(2, 20))
    learner = alg.ERM(Embedded(), "softmax", lr=0.1)
    state, step = learner.init(KEY, batch), jax.jit(learner.step)
    for _ in range(40):
        state, _ = step(KEY, state, batch)
    assert_array_equal(learner.predict(state, IDS).argmax(axis=1), Y)
    with pytest.raises(InputError, match="needs integers"):
        alg.Mixup(Embedded(), "softmax").init(KEY, batch)
