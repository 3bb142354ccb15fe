import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ood_jax.data import Dataset, Rows, Sampler, Splitter, spurious_table
from ood_jax.data.splits import TEST, TRAIN, UNUSED, VALIDATION
from ood_jax.errors import InputError

KEY = jax.random.key(0)
ENV = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, 3], [50, 19, 1, 30]))
LABELS = (np.arange(100) % 10 == 0).astype(int)
DATASET = Dataset.from_arrays(np.arange(100.0)[:, None, None], LABELS, ENV)
make_split = jax.jit(lambda splitter, key, rows: splitter(key, rows))


def split_of(dataset, held_out, seed=0):
    rows = Rows.of(dataset, (dataset.y > 0).astype(np.int32), 2)
    splitter = Splitter.of(dataset, held_out, 0.2)
    split = jax.device_get(make_split(splitter, jax.random.key(seed), rows))
    assert_array_equal(split.counts[:UNUSED].sum(axis=-1), splitter.sizes(dataset))
    assert sorted(split.order) == list(range(len(dataset.y)))
    parts = np.empty(len(dataset.y), int)
    parts[split.order] = np.repeat(range(4), split.counts.sum(axis=(1, 2)))
    return rows, split, parts


@pytest.mark.slow
@given(st.integers(0, 2**32 - 1), st.integers(0, 3))
def test_a_fifth_of_each_environment_validates_whatever_is_held_out(seed, env):
    _, split, parts = split_of(DATASET, [env], seed)
    assert np.bincount(ENV[parts == VALIDATION], minlength=4).tolist() == [10, 3, 0, 6]
    assert_array_equal(parts == TEST, (env == ENV) & (parts != VALIDATION))
    assert_array_equal(parts == VALIDATION, split_of(DATASET, [3 - env], seed)[2] == VALIDATION)
    assert (parts != split_of(DATASET, [env], seed ^ 1)[2]).any()
    cells = np.ravel_multi_index((parts, ENV, LABELS), split.counts.shape)
    assert_array_equal(cells[split.scored], split.cells)
    assert (np.diff(cells[split.order]) >= 0).all()


def test_scored_rows_are_by_environment_and_do_not_follow_a_sorted_files_labels():
    labels, env = np.repeat([0, 1], 300), np.arange(600) % 3
    _, split, parts = split_of(Dataset.from_arrays(np.zeros((600, 1, 1)), labels, env), [2])
    assert (np.diff(env[split.scored]) >= 0).all()
    tested = labels[split.scored[parts[split.scored] == TEST]]
    assert abs(np.corrcoef(tested, np.arange(len(tested)))[0, 1]) < 0.25


def test_the_datas_own_split_is_kept():
    given = (np.arange(100) % 3).astype(np.int8)
    dataset = dataclasses.replace(DATASET, split=given)
    assert_array_equal(split_of(dataset, [])[2], given)
    others = np.where(given == TEST, UNUSED, given)
    held_out = np.where(given == VALIDATION, VALIDATION, TEST)
    assert_array_equal(split_of(dataset, [0])[2], np.where(ENV == 0, held_out, others))


@pytest.mark.slow
def test_only_a_sample_of_many_training_rows_is_scored():
    _, split, _ = split_of(spurious_table(), [3])
    scored = np.bincount(split.cells, minlength=32).reshape(4, 4, 2).sum(axis=-1)
    assert scored[:3].tolist() == [[1000, 1000, 800, 0], [600, 400, 200, 400], [0, 0, 0, 1600]]


@pytest.mark.slow
def test_scaling_is_fitted_on_training_rows_only():
    rng = np.random.default_rng(1)
    is_test = ENV == 3
    quantity = np.where(rng.random(100) < 0.2, np.nan, 1e3 + rng.normal(size=100) + 50 * is_test)
    category = np.where(is_test, 2, rng.integers(-1, 2, 100))
    x = np.c_[quantity, category, 0.1 + is_test].astype(np.float32)
    y = rng.normal(size=100) * 1e25
    dataset = dataclasses.replace(Dataset.from_arrays(x, y, ENV), categories=(0, 3, 0))
    rows, split, parts = split_of(dataset, [3])
    seen = x[parts == TRAIN, 0].astype(float)
    standard = np.nan_to_num((x[:, 0] - np.nanmean(seen)) / np.nanstd(seen))
    expected = np.c_[standard, category == 0, category == 1, np.zeros((100, 2))]
    assert_allclose(split.scaling.inputs(rows, np.arange(100)), expected, rtol=1e-4, atol=1e-4)
    targets = (y - y[parts == TRAIN].mean()) / y[parts == TRAIN].std()
    assert_allclose(split.scaling.targets(rows, np.arange(100)), targets, atol=1e-5)


def drawn(sampler):
    rows, split, parts = split_of(DATASET, [3])
    batch = jax.jit(sampler)(KEY, rows, split)
    indices = np.asarray(batch.x[..., 0, 0], int)
    assert_array_equal(batch.y, LABELS[indices])
    return batch, indices, parts


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["balanced", "pooled", "group_balanced"])
def test_a_sampler_draws_training_rows_at_its_rates(kind):
    batch, indices, parts = drawn(Sampler(kind, 20_000))
    is_training = parts == TRAIN
    if kind == "pooled":
        assert (indices.shape, batch.sizes.tolist()) == ((1, 60_000), [57])
        weights = is_training * 1.0
    else:
        assert (ENV[indices] == np.arange(3)[:, None]).all()
        assert batch.sizes.tolist() == [40, 16, 1]
        cell = 2 * ENV + LABELS * (kind == "group_balanced")
        weights = is_training / np.maximum(np.bincount(cell, is_training)[cell], 1)
        weights /= np.maximum(np.bincount(ENV, weights)[ENV], 1)
    expected = 60_000 * weights / weights.sum()
    assert (abs(np.bincount(indices.ravel(), minlength=100) - expected) <= 5 * expected**0.5).all()


@pytest.mark.parametrize("sampler", [Sampler("balanced", 40, True), Sampler("pooled", 57, True)])
def test_the_whole_batch_has_each_training_row_once(sampler):
    batch, indices, parts = drawn(sampler)
    assert sorted(indices[batch.mask]) == np.flatnonzero(parts == TRAIN).tolist()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ((np.eye(3), [0, 1]), r"y must have shape \(3,\)"),
        ((np.eye(2), [1, 1]), "nothing to learn"),
        ((np.eye(2), ["C", "c"]), "differ only in letter case"),
        ((np.eye(2), [0.5, np.nan]), "nan in row 1"),
        (([[1], [np.inf]], [0, 1]), "inf in row 1"),
        ((np.eye(2), [0, 1], ["a", None]), "env is None in row 1"),
    ],
)
def test_unusable_arrays_are_refused(arrays, message):
    with pytest.raises(InputError, match=message):
        Dataset.from_arrays(*arrays)
