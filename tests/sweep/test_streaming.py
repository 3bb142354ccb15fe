"""A run that streams its rows from disk is the same run as from memory."""

import hashlib
import os
import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.tree_util import Partial
from numpy.testing import assert_allclose, assert_array_equal

from ood_jax.errors import InputError
from ood_jax.sweep import (
    Interrupted,
    OnDisk,
    Opened,
    SharedData,
    StreamingExperiment,
    dry_run,
    grid,
    run,
    sweep,
    take_rows,
)
from ood_jax.sweep.stages.feed import _window
from ood_jax.window import Window

X = np.random.default_rng(0).normal(size=(1000, 500)).astype(np.float32)
BLOCK = 64


class Logged(OnDisk):
    """Notes every read."""

    def __init__(self, array=X):
        self.array, self.reads = array, []

    shape = property(lambda self: self.array.shape)
    dtype = property(lambda self: self.array.dtype)

    def read(self, rows=slice(None), progress=False):
        self.reads.append(np.arange(len(self))[rows])
        return self.array[rows]

    def checksum(self, may_read=True):
        return hashlib.sha256(self.array.tobytes()).hexdigest() if may_read else None


def shuffled(key, x):
    """A seed's order of the rows, and how many of them it scores."""
    return jax.random.permutation(key, len(x)), jax.random.randint(key, (), 100, 400)


class Mean(StreamingExperiment):
    """Moves towards the mean of five rows at each step."""

    rate: float = 0.1

    def init(self, key, data):
        return take_rows(data[0], data[1][0][-2:]).sum(axis=0)

    def step(self, key, state, data):
        rows = take_rows(data[0], jax.random.randint(key, (5,), 0, len(data[0])))
        return state + self.rate * (rows.mean(axis=0) - state)

    def open_evaluation(self, key, state, data):
        origin = take_rows(data[0], jax.random.randint(key, (), 0, len(data[0])))
        return Opened(state - origin, 0.0, -(-data[1][1] // BLOCK))

    def evaluate_block(self, fixed, sums, data, number):
        x, (order, count) = data
        places = number * BLOCK + jnp.arange(BLOCK)
        errors = jnp.square(take_rows(x, order[places]) - fixed).mean(axis=1)
        return sums + errors.sum(where=places < count)

    def close_evaluation(self, fixed, sums, data):
        return {"error": sums / data[1][1], "first": fixed[:3]}


TRIALS = grid(Mean(steps=25, eval_every=10), rate=[0.1, 0.2, 0.4])
# So small that an interval takes several windows, and so does an evaluation.
TIGHT = {"memory_gb": 0.003, "progress": False}


def data_of(x):
    return SharedData(x, Partial(shuffled))


@pytest.fixture(scope="module")
def in_memory():
    return sweep(TRIALS, 3, data=data_of(X), progress=False)


def assert_same(found, expected):
    assert found.records.keys() == expected.records.keys()
    for name, record in expected.records.items():
        for metric, values in record.metrics.items():
            assert_allclose(found.records[name].metrics[metric], values, rtol=1e-5, atol=1e-6)


def test_data_that_does_not_fit_is_streamed_to_the_same_runs(in_memory):
    source = Logged()
    assert_same(sweep(TRIALS, 3, data=data_of(source), **TIGHT), in_memory)
    assert max(map(len, source.reads)) <= 2 * BLOCK
    _, alone = run(TRIALS[1].experiment, jax.random.key(2), data_of(X))
    assert_allclose(in_memory.final("error")[1, 2], alone["error"][-1], rtol=1e-5)


@pytest.mark.slow
def test_data_that_fits_is_read_once(in_memory):
    source = Logged()
    assert_same(sweep(TRIALS, 3, data=data_of(source), progress=False), in_memory)
    assert [*map(len, source.reads)] == [len(X)]


@pytest.mark.slow
def test_the_runs_of_a_seed_share_what_is_read():
    def rows_read(trials):
        sweep(trials, 1, data=data_of(source := Logged()), stream=True, progress=False)
        return sum(map(len, source.reads))

    assert rows_read(TRIALS) == rows_read(TRIALS[:1])


@pytest.mark.slow
@pytest.mark.parametrize("resumes_streaming", [True, False])
def test_a_stopped_stream_resumes_either_way(in_memory, tmp_path, resumes_streaming):
    def stop(evaluation):
        if not stopped:
            stopped.append(os.kill(os.getpid(), signal.SIGTERM))

    stopped, steps = [], []
    options = {"data": data_of(Logged()), "workdir": tmp_path, "progress": False}
    with pytest.raises(Interrupted):
        sweep(TRIALS, 3, stream=True, on_evaluation=stop, **options)
    resumed = sweep(
        TRIALS, 3, stream=resumes_streaming, on_evaluation=lambda e: steps.append(e.step), **options
    )
    assert set(steps) == {20, 25}
    assert_same(resumed, in_memory)


class Smoothed(Mean):
    def step(self, key, state, data):
        return jnp.convolve(super().step(key, state, data), jnp.array([0.1, 0.8, 0.1]), "same")


@pytest.mark.slow
def test_convolutional_runs_with_one_evaluation_stream_in_turn():
    trials = grid(Smoothed(steps=7), rate=[0.1, 0.2, 0.4])
    streamed = sweep(trials, 2, data=data_of(Logged()), stream=True, progress=False)
    assert_same(streamed, sweep(trials, 2, data=data_of(X), progress=False))


@pytest.mark.slow
def test_a_dry_run_reads_nothing_and_says_what_streams():
    text = dry_run(TRIALS, 3, data=data_of(source := Logged()), memory_gb=0.003)
    assert "streamed" in text
    assert not source.reads


@pytest.mark.parametrize("place", [lambda self, state: state.argmax(), lambda self, _: self.rate])
def test_rows_that_cannot_be_known_ahead_are_refused(place):
    class Wandering(Mean):
        def step(self, key, state, data):
            return take_rows(data[0], jnp.int32(place(self, state)))

    with pytest.raises(InputError, match="Wandering cannot be streamed"):
        sweep(Wandering(), 1, data=data_of(Logged()), stream=True, progress=False)


def test_rows_that_follow_from_an_evaluations_sums_are_refused():
    class Cursor(Mean):
        def open_evaluation(self, key, state, data):
            return Opened(fixed=state, sums=(0, 0.0), blocks=5)

        def evaluate_block(self, fixed, sums, data, number):
            return sums[0] + 1, sums[1] + take_rows(data[0], jnp.int32(sums[0])).sum()

        def close_evaluation(self, fixed, sums, data):
            return {"total": sums[1]}

    with pytest.raises(InputError, match="Cursor cannot be streamed"):
        sweep(Cursor(), 1, data=data_of(Logged()), stream=True, progress=False)


def test_an_experiment_with_an_evaluation_of_its_own_gets_the_whole_array():
    class Total(Mean):
        def evaluate(self, key, state, data):
            return {"total": data[0].sum()}

    results = sweep(Total(), 1, data=data_of(Logged()), stream=True, progress=False)
    assert_allclose(results.final("total"), X.sum(), rtol=1e-4)


@given(st.lists(st.integers(-20, 30), min_size=6, max_size=6))
def test_a_window_gives_what_the_array_gives(indices):
    array, indices = X[:20, :2], np.reshape(indices, (2, 3))
    wrapped = np.minimum(np.where(indices < 0, indices + 20, indices), 19)
    positions, rows = _window(Logged(array), wrapped.reshape(1, -1), 8)
    window = Window(Logged(array), jnp.asarray(positions[0]), jnp.asarray(rows[0]))
    assert_array_equal(take_rows(window, indices), array[wrapped])
    assert_array_equal(take_rows(array, indices), array[wrapped])
