import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from numpy.testing import assert_allclose
from toys import job_of, sized

from ood_jax import nets
from ood_jax.sweep import SharedData, Trial, grid, run, sweep
from ood_jax.sweep.stages.size import Limits

TABLES = np.random.default_rng(0).normal(size=(2, 1_000_000)).astype(np.float32)


def pick(offset, key, table):
    return offset + jax.random.randint(key, (3,), 0, len(table) - 10)


def total(key, data, scale):
    table, indices = data
    return scale * table[indices].sum()


@pytest.mark.slow
def test_each_source_and_seed_gets_its_own_part_beside_one_copy_of_the_arrays():
    sources = [SharedData(table, Partial(pick, offset)) for table in TABLES for offset in (0, 7)]
    trials = [Trial(t.experiment, s) for s in sources for t in grid(total, scale=[1.0, 2.0])]
    expected = [
        [run(t.experiment, jax.random.key(seed), t.data)[1]["value"][0] for seed in range(3)]
        for t in trials
    ]
    assert len(np.unique(expected)) == 24
    assert_allclose(sweep(trials, 3).final("value"), expected, rtol=1e-5)
    job = job_of(trials, 100, chunk_size=400)
    assert job.layout.rows == 200
    assert job.bytes_needed < 1.1 * 2 * TABLES[0].nbytes


def test_three_seeds_leave_neither_of_two_devices_idle():
    (layout,) = sized(grid(lambda key, rate: rate, rate=np.linspace(0, 1, 20)), 3).layouts
    assert (layout.rows, *layout.widths.values()) == (6, 10)


def test_convolutions_in_a_generator_leave_the_runs_batched():
    def smooth(key):
        return jnp.convolve(jax.random.normal(key, (9,)), jnp.ones(3))

    def runs_per_device(function):
        (layout,) = sized(Trial(grid(function)[0].experiment, smooth), 8).layouts
        return layout.runs_per_device

    assert runs_per_device(lambda key, x: x.sum()) == 4
    assert runs_per_device(lambda key, x: jnp.convolve(x, x)) == 1


class Convolutions(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.tanh(nn.Conv(4, (3, 2), (2, 1), kernel_dilation=(1, 2))(x))
        x = nn.tanh(nn.Conv(20, (2, 2), padding="VALID", feature_group_count=2)(x))
        x = nn.tanh(nn.Conv(20, (2, 2), feature_group_count=20)(x))
        return nn.Conv(1, (3,))(nn.ConvTranspose(3, (2, 2), 2)(x).mean(axis=1))


def descend(key, x, rate):
    def step(_, params):
        slope = jax.grad(lambda params, x: jnp.mean((Convolutions().apply(params, x) - 1) ** 2))
        slopes = jax.vmap(slope, (None, 0))(params, x)
        return jax.tree.map(
            lambda p, g: p - rate * jnp.tensordot(x[:, 0, 0, 0, 0], g, 1), params, slopes
        )

    params = jax.lax.fori_loop(0, 2, step, Convolutions().init(key, x[0]))
    return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(params)])


@pytest.mark.slow
def test_convolutions_run_one_at_a_time_on_the_fast_kernels_with_the_same_result():
    x = TABLES[0, :504].reshape(3, 2, 7, 6, 2)
    trials = [Trial(trial.experiment, x) for trial in grid(descend, rate=[0.1, 0.3])]
    job = job_of(trials, 2)
    assert job.layout.runs_per_device == 1
    text = job.executables[0].result().as_text()
    layouts = re.findall(r"dim_labels=([\w>-]+)", text)
    assert len(layouts) > 15
    assert set(layouts) == {"b01f_01io->b01f", "b0f_0io->b0f"}
    plain = jax.jit(run)(trials[1].experiment, jax.random.key(1), x)[1]["value"][0]
    assert_allclose(sweep(trials, 2).final("value")[1, 1], plain, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("is_generated", [False, True])
def test_an_accelerators_path_batches_the_gradient_of_a_grouped_layer(is_generated, monkeypatch):
    def made(key):
        return jax.random.normal(key, (2, 5, 4))

    def slopes(key, x, scale):
        layer = nn.Conv(4, (2,), feature_group_count=2, use_bias=False)
        slope = jax.grad(lambda k: (layer.apply({"params": {"kernel": k}}, x) ** 2).sum())
        return slope(jnp.full((2, 2, 4), scale))

    monkeypatch.setattr(Limits, "on_cpu", False)
    data = made if is_generated else made(jax.random.key(0))
    trials = grid(slopes, scale=[1.0, 2.0])
    alone = run(trials[1].experiment, jax.random.key(3), data)[1]["value"][0]
    assert_allclose(sweep(trials, 4, data=data).final("value")[1, 3], alone, rtol=1e-4, atol=1e-4)


def test_depthwise_layers_take_odd_batches_and_channels():
    x, kernel = np.ones((3, 4, 4, 17), np.float32), np.ones((3, 3, 1, 17), np.float32)

    def slopes(key, x):
        layer = nn.Conv(17, (3, 3), padding="VALID", feature_group_count=17, use_bias=False)
        return jax.grad(lambda k: (layer.apply({"params": {"kernel": k}}, x) ** 2).sum())(kernel)

    assert_allclose(sweep(slopes, 1, data=x).final("value"), 2 * 9 * 3 * 2 * 2)


@pytest.mark.slow
def test_a_kernels_gradient_in_parts_equals_that_of_flax_layers():
    x = np.random.default_rng(0).normal(size=(19, 18, 16, 3)).astype(np.float32)
    ours = nets.CNN(3, (4, 16, 8, 16, 16), (1, 2, 1, 5, 1))  # The last layer sees 2x2.

    class Plain(nn.Module):
        @nn.compact
        def __call__(self, x):
            for width, stride in [(4, 1), (16, 2), (8, 1), (16, 5), (16, 1)]:
                x = nn.relu(nn.Conv(width, (3, 3), stride, padding=1)(x))
                x = nn.GroupNorm(min(width, 8), epsilon=1e-5)(x)
            return nn.Dense(3)(x.mean(axis=(1, 2)))

    def slopes(model):
        def function(key, x):
            params = ours.init(jax.random.key(0), x)
            found = jax.grad(lambda params: jnp.sin(model.apply(params, x)).sum())(params)
            return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(found)])

        return function

    found = sweep(slopes(ours), 1, data=x).final("value")[0, 0]
    assert_allclose(found, jax.jit(slopes(Plain()))(None, x), rtol=1e-3, atol=1e-4)


def test_generated_data_that_can_be_called_is_not_generated_again():
    def teacher(key):
        return jax.tree_util.Partial(jnp.dot, jnp.arange(3.0))

    results = sweep(lambda key, teacher: teacher(jnp.ones(3)), 1, data=teacher, progress=False)
    assert results.final("value").item() == 3


@pytest.mark.slow
def test_a_seeds_data_is_made_once_for_its_chunks_and_never_lent_to_another():
    made = []

    def points(scale, key):
        jax.debug.callback(made.append, scale)
        return scale * jax.random.uniform(key)

    sources = [jax.tree_util.Partial(points, scale) for scale in (1.0, 2.0)]
    methods = grid(lambda key, x, shift: x + shift, shift=[0.0, 1.0, 2.0])
    trials = [Trial(one.experiment, source) for source in sources for one in methods]
    found = sweep(trials, 2, chunk_size=1, progress=False).final("value")
    jax.effects_barrier()
    assert len(made) == 4
    for trial, values in zip(trials, found, strict=True):
        alone = [run(trial.experiment, jax.random.key(s), trial.data)[1]["value"] for s in (0, 1)]
        assert_allclose(values, np.ravel(alone), rtol=1e-6)
