"""Each program gets the room that it needs, in at most two compilations."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from toys import sized

from ood_jax.errors import InputError
from ood_jax.ops import split_batch
from ood_jax.sweep import Experiment, grid, sweep
from ood_jax.sweep.footprint import footprint
from ood_jax.sweep.stages import compile as compiling
from ood_jax.sweep.stages.size import Limits

SCALES = np.linspace(1, 2, 10)


def sorting(key, length, scale):
    """Needs memory that neither its data nor its state shows."""
    return jnp.sort(scale * jax.random.uniform(key, (length,)))[5]


def smoothing(key, length, scale):
    noise = scale * jax.random.uniform(key, (length,))
    return jnp.sort(jnp.convolve(noise, jnp.ones(3)))[5]


@pytest.fixture
def compiled(monkeypatch):
    """How often each program has been compiled."""
    counts, start = collections.Counter(), compiling._Compiler.start

    def counting(self, layout):
        counts.update(layout.widths.keys())
        return start(self, layout)

    monkeypatch.setattr(compiling._Compiler, "start", counting)
    return counts


def runs_by_length(jobs):
    return {
        program.example.static["length"]: job.layout.rows * job.layout.widths[program]
        for job in jobs
        for program in job.programs
    }


@pytest.mark.slow
def test_a_heavy_program_shrinks_alone_and_once(compiled):
    trials = grid(sorting, length=[10, 250_000], scale=SCALES)
    jobs = compiling.compile_jobs(sized(trials, 10, memory_gb=0.03)).jobs
    runs = runs_by_length(jobs)
    assert runs[10] == 100
    assert runs[250_000] < 30
    assert all(job.bytes_needed <= 30e6 for job in jobs)
    assert sorted(compiled.values()) == [1, 2]

    found = sweep(trials, 3, memory_gb=0.01, progress=False).final("value")
    assert_allclose(found, sweep(trials, 3, progress=False).final("value"), rtol=1e-6)


@pytest.mark.slow
def test_an_accelerators_first_guess_counts_the_activations(compiled, monkeypatch):
    monkeypatch.setattr(Limits, "on_cpu", False)
    trials = grid(sorting, length=[10, 250_000], scale=SCALES)
    runs = runs_by_length(compiling.compile_jobs(sized(trials, 10, memory_gb=0.03)).jobs)
    assert runs[10] == 100
    assert 2 < runs[250_000] < 30
    assert max(compiled.values()) <= 2


@pytest.mark.parametrize(("floats", "rows", "width"), [(4, 8, 20), (40_000, 1, 5)])
def test_a_core_takes_few_runs_with_a_large_state_and_all_of_one_seed(floats, rows, width):
    class Idle(Experiment):
        scale: float

        def init(self, key, data):
            return jnp.zeros(floats)

        def advance(self, key, state, data, start, stop):
            return state

        def evaluate(self, key, state, data):
            return {"value": self.scale * state[0]}

    trials = [Idle(float(scale)) for scale in range(20)]
    (layout,) = sized(trials, 8, jax.devices()[:1]).layouts
    assert (layout.rows_per_device, *layout.widths.values()) == (rows, width)


def test_the_footprint_is_the_most_that_is_alive_at_once():
    def chain(key):
        x = jnp.zeros(1000) + jax.random.uniform(key)
        for _ in range(20):
            x = jnp.sin(x)
        return x.sum()

    ((program,),) = (layout.widths for layout in sized(chain, 1).layouts)
    assert 8000 <= footprint(program) < 8100


@pytest.mark.slow
def test_an_accelerators_convolutional_runs_take_turns_in_one_runs_memory(monkeypatch):
    monkeypatch.setattr(Limits, "on_cpu", False)
    trials = grid(smoothing, length=[100_000], scale=SCALES)
    (one,) = compiling.compile_jobs(sized(trials, 4, chunk_size=2)).jobs
    (many,) = compiling.compile_jobs(sized(trials, 4)).jobs
    assert many.layout.runs_per_device == 20
    assert many.bytes_needed < 2 * one.bytes_needed
    assert "feature_group_count" not in many.executables[0].result().as_text()


def spread(key, x, scale):
    """Each row's distance from the mean of all rows."""
    rows = jnp.tanh(scale * split_batch(x + jax.random.normal(key, x.shape)))
    return jnp.square(rows - rows.mean(axis=0)).sum(axis=1)


@pytest.mark.parametrize("rows", [8, 7])
def test_a_run_on_two_devices_sees_its_whole_batch(rows):
    x, trials = np.arange(rows * 3.0).reshape(rows, 3) / 9, grid(spread, scale=[0.5, 1.0])
    found = sweep(trials, 2, data=x, devices_per_run=2, progress=False)
    alone = sweep(trials, 2, data=x, progress=False)
    assert found.records.keys() == alone.records.keys()
    assert_allclose(found.final("value"), alone.final("value"), rtol=1e-5)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"devices_per_run": 3}, "does not divide this host's 2 devices"),
        ({"devices_per_run": 0}, "devices_per_run"),
        ({"stream": "yes"}, "stream must be"),
    ],
)
def test_bad_limits(limits, message):
    with pytest.raises(InputError, match=message):
        sweep(lambda key: 1.0, 1, **limits)
