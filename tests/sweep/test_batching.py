"""A run's result is its own, however it is batched."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from commands import python
from flax.training.train_state import TrainState
from hypothesis import given
from hypothesis import strategies as st
from toys import TRIALS, NoisyDescent, assert_each_equals_the_run_alone, job_of, points

from ood_jax.errors import InputError
from ood_jax.sweep import Experiment, Trial, dry_run, grid, load, repeat, sweep
from ood_jax.sweep.stages.identify import identify
from ood_jax.sweep.stages.plan import group, share
from ood_jax.sweep.stages.size import lay_out


@pytest.mark.numbers
@pytest.mark.slow
@pytest.mark.parametrize("chunk_size", [None, 1, 4, 7])
def test_chunk_size(chunk_size):
    assert_each_equals_the_run_alone(sweep(TRIALS, 5, data=points, chunk_size=chunk_size))


class Decay(Experiment):
    lr: float = 0.1

    def init(self, key, data):
        return TrainState.create(apply_fn=None, params={"w": jnp.ones(())}, tx=optax.sgd(self.lr))

    def advance(self, key, state, data, start, stop):
        return repeat(lambda _, old: old.apply_gradients(grads=old.params), key, state, start, stop)

    def evaluate(self, key, state, data):
        return state.params


@pytest.mark.parametrize("chunk_size", [None, 1])
@pytest.mark.parametrize("eval_every", [0, 2])
def test_a_flax_train_state_may_hold_a_swept_rate(eval_every, chunk_size):
    trials = grid(Decay(steps=4, eval_every=eval_every), lr=[0.1, 0.5])
    found = sweep(trials, 2, chunk_size=chunk_size).final("w")
    np.testing.assert_allclose(found, [[0.9**4] * 2, [0.5**4] * 2], rtol=1e-6)


@pytest.mark.parametrize("is_generated", [False, True])
def test_data_and_constants_may_be_empty(is_generated):
    def made(key):
        return jnp.ones((0, 2)), jnp.ones((3, 2))

    def total(key, data, rate):
        return {
            "total": jnp.concatenate([rate + jnp.asarray(np.zeros((0, 2))), *data]).sum() * rate
        }

    results = sweep(grid(total, rate=[1.0, 2.0]), 2, data=made if is_generated else made(None))
    assert results.final("total").tolist() == [[6, 6], [12, 12]]


@pytest.mark.slow
def test_order():
    results = sweep(TRIALS[::-1], [2**32 - 1, 0, 3], data=points)
    assert_each_equals_the_run_alone(results, TRIALS[::-1])


@pytest.mark.slow
@pytest.mark.parametrize("devices", [1, 2, 3, 8])
def test_device_count(devices, tmp_path):
    script = f"""
from ood_jax.sweep import dry_run, sweep
from toys import TRIALS, points
print(dry_run(TRIALS, 11, data=points))
sweep(TRIALS, 11, data=points, workdir={str(tmp_path)!r})
"""
    assert f"cpu devices: {devices};" in python("-c", script, JAX_NUM_CPU_DEVICES=str(devices))
    results = load(tmp_path)
    assert results.trials == identify(TRIALS, 1, points).trials
    assert_each_equals_the_run_alone(results)


@pytest.mark.slow
def test_batched_linear_algebra_on_every_core_neither_hangs_nor_mixes_runs():
    script = """
import jax, jax.numpy as jnp, numpy as np
from ood_jax.sweep import grid, run, sweep

def decompose(key, shift):
    x = jax.random.normal(key, (2000, 40)) + shift
    # After a product, the work goes on in XLA's thread pool, which is where it can hang.
    x, y = jnp.tanh(x @ x[:40]), jnp.tanh(x @ x[40:80])
    gram, (q, r) = x.T @ x / 2000, jnp.linalg.qr(x)
    values = [jnp.linalg.svd(x, False)[1], jnp.linalg.svd(y, False)[1], jnp.linalg.eigh(gram)[0]]
    values += [jnp.linalg.solve(gram, x[0]), jnp.linalg.cholesky(gram)[-1], q[0] @ r]
    return jnp.stack(values)

trials = grid(decompose, shift=np.linspace(0, 0.1, 8))
values = sweep(trials, 32, chunk_size=32).final("value")
alone = run(trials[5].experiment, jax.random.key(9))[1]["value"][0]
np.testing.assert_allclose(values[5, 9], alone, rtol=1e-3, atol=1e-3)
print("equal")
"""
    assert "equal" in python("-c", script, PJRT_NPROC="2")


def test_each_trial_gets_its_own_fixed_data():
    def total(key, data, scale):
        return {"total": scale * data["x"].sum() + data["offset"]}

    (trial,) = grid(total, scale=[2.0])
    trials = [
        Trial(trial.experiment, {"x": np.full(40, v), "offset": 0.5}) for v in (1.0, 2.0, 1.0)
    ]
    results = sweep(trials, 3)
    assert results.final("total").tolist() == [[80.5] * 3, [160.5] * 3, [80.5] * 3]
    assert results.effort.runs == 6


@pytest.fixture
def compilations():
    seen = []

    def listen(event, seconds, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.slow
def test_a_grid_of_traced_values_compiles_once(compilations):
    trials = grid(NoisyDescent(steps=25, eval_every=10), lr=np.linspace(0, 1, 13))
    assert sweep(trials, 7, data=np.ones((2, 3)), chunk_size=10).effort.runs == 91
    assert len(compilations) == 1, compilations


def test_each_static_value_compiles_once(compilations):
    trials = grid(lambda key, size, scale: jnp.full(size, scale).sum(), size=[2, 3], scale=[0, 0.5])
    assert sweep(trials, 1).final("value")[:, 0].tolist() == [0, 1, 0, 1.5]
    assert len(compilations) == 2


@pytest.mark.slow
def test_a_diverged_run_is_recorded_and_leaves_its_neighbours_alone(tmp_path):
    wild = grid(TRIALS[0].experiment, lr=[1e9])
    sweep([*wild, *TRIALS], 3, data=points, workdir=tmp_path)
    results = load(tmp_path)
    assert results.status.tolist() == [["diverged"] * 3] + [["ok"] * 3] * 3
    assert np.isnan(results.final("coin")[0]).all()
    assert_each_equals_the_run_alone(results.subset(results.trials[1:]))


@pytest.mark.slow
@pytest.mark.parametrize("size", [3, 70_000])
def test_one_nan_in_the_state_is_divergence_even_if_the_metrics_hide_it(size):
    class Hidden(Experiment):
        last: float

        def init(self, key, data):
            return jnp.zeros(2), jnp.zeros(size), jnp.int32(0)

        def advance(self, key, state, data, start, stop):
            return state[0], state[1].at[-1].set(self.last), state[2]

        def evaluate(self, key, state, data):
            return {"accuracy": (state[1] > 0).mean()}

    results = sweep([Hidden(last) for last in (0.1, np.nan, np.inf)], 1)
    assert results.status.tolist() == [["ok"], ["diverged"], ["ok"]]


MIXED = [*TRIALS, *grid(NoisyDescent(steps=5), lr=np.linspace(0.1, 0.9, 5))]
IDENTIFIED = identify(MIXED, 7, points)
RUN_IDS = [f"{trial.id}-{seed}" for trial in IDENTIFIED.trials for seed in range(7)]


@pytest.mark.slow
@given(
    st.sets(st.sampled_from(RUN_IDS)),
    st.sets(st.sampled_from(RUN_IDS)),
    st.tuples(st.integers(1, 9), st.integers(1, 30), st.integers(1, 5)),
    st.integers(1, 60),
)
def test_shards_and_layouts_hold_each_unfinished_run_once(finished, saved, limits, shards):
    placed, steps = [], dict.fromkeys(saved, 10)
    for shard in range(shards):
        left = [run for run in share(IDENTIFIED, shard, shards) if run.id not in finished]
        for work in group(left, steps).values():
            layout = lay_out(work, *limits)
            assert layout.devices <= limits[0]
            assert layout.runs_per_device <= limits[1]
            assert all(len(block) <= layout.rows for block in layout.blocks)
            for row in itertools.chain(*layout.blocks):
                assert len({run.seed for runs in row.values() for run in runs}) == 1
                for (program, start), runs in row.items():
                    assert len(runs) <= layout.widths[program]
                    assert all(run.trial.program is program for run in runs)
                    placed += [(run.id, start) for run in runs]
    assert sorted(placed) == sorted((run, steps.get(run, 0)) for run in set(RUN_IDS) - finished)


def hungry(key, scale):
    """Needs megabytes that neither its data nor its state shows."""
    return jnp.sort(scale * jax.random.uniform(key, (250_000,)))[1000]


@pytest.mark.slow
def test_the_chunk_shrinks_to_the_budget():
    trials = grid(hungry, scale=np.linspace(1, 2, 10))
    roomy, tight = (job_of(trials, 10, memory_gb=gb) for gb in (2, 0.03))
    assert roomy.bytes_needed > 100e6
    assert 10e6 < tight.bytes_needed <= 30e6


def test_the_stages_use_the_devices_that_they_are_given():
    second = jax.local_devices()[1]
    job = job_of(lambda key: 1.0, 4, devices=[second])
    shardings = jax.tree.leaves(job.executables[0].result().output_shardings)
    assert {device for sharding in shardings for device in sharding.device_set} == {second}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"memory_gb": 0.0005}, r"One run needs \d.* MB, but the budget is 0.5 MB"),
        ({"memory_gb": 0.03, "chunk_size": 100}, r"A chunk of 100 runs needs \d+ MB.*chunk_size"),
    ],
)
def test_what_cannot_fit_is_refused_with_the_sizes(settings, message):
    with pytest.raises(InputError, match=message):
        sweep(grid(hungry, scale=np.linspace(1, 2, 10)), 10, **settings)


def test_data_that_cannot_fit_is_refused_before_compiling(compilations):
    with pytest.raises(InputError, match=r"at least 12,000\.0 GB for its data"):
        sweep(TRIALS, 1, data=lambda key: jnp.zeros((10**12, 3)))
    assert not compilations


@pytest.mark.slow
def test_a_dry_run_counts_and_writes_nothing(tmp_path):
    text = dry_run(MIXED, 4, data=points, workdir=tmp_path / "new")
    assert "Runs: 32 (8 settings by 4 seeds); 0 finished, 32 to do" in text
    assert "Compilations: 3" in text
    assert "MB at most" in text
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sweep([], 1), "nothing to run"),
        (lambda: sweep(TRIALS, 0), "seeds must be"),
        (lambda: sweep(TRIALS, [1, 1]), "distinct"),
        (lambda: sweep(TRIALS, [-1]), "at least 0"),
        (lambda: sweep(TRIALS, 10**12), "limit"),
        (lambda: sweep(TRIALS, 1, shard=(2, 2)), "no shard 2/2"),
        (lambda: sweep(TRIALS, 1, chunk_size=0), "chunk_size"),
        (lambda: sweep(TRIALS, 1, data={"name": "mnist"}), "str that cannot be traced"),
        (lambda: sweep(NoisyDescent(steps=0), 1), "steps"),
        (lambda: sweep(NoisyDescent, 1), "instance"),
        (lambda: sweep(lambda key: {"nested": {"a": 1.0}}, 1), "flat dict"),
        (lambda: grid(NoisyDescent(), rl=[0.1]), "Did you mean 'lr'"),
        (lambda: grid(hungry, scale=0.1), "must be a list"),
        (lambda: grid(hungry, a=range(10**4), b=range(10**4)), "limit"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
