"""Steps in rounds, which a GPU gets, are the steps of the plain loop."""

import jax
import numpy as np
import pytest
from compiling import quick_jit

from ood_jax import algorithms, nets
from ood_jax.data import Dataset, Rows, Splitter
from ood_jax.ops.fusion import FUSING
from ood_jax.studies.domains import DomainExperiment
from ood_jax.sweep import SharedData, run
from ood_jax.sweep.rounds import repeat_in_rounds, round_length

KEY = jax.random.key(0)


def experiment_of(kind=DomainExperiment, **lengths):
    return kind(algorithms.IRMv1(nets.MLP(2, (8,), dropout=0.2), "softmax", lr=0.02), **lengths)


def table():
    rng, env = np.random.default_rng(0), np.arange(90) % 3
    x, y = rng.normal(size=(90, 4)).astype(np.float32), rng.integers(0, 2, 90)
    dataset = Dataset(x, y, env, ("a", "b", "c"), ("no", "yes"))
    return SharedData(Rows.of(dataset, y, 2), Splitter.of(dataset, [2], 0.2))


def test_any_span_takes_each_of_its_steps_once_and_in_order():
    def draw(key):
        return jax.random.key_data(key)[0]

    @quick_jit
    def found(start, stop):
        return repeat_in_rounds(
            draw, lambda x, old: 31 * old + x, 4, KEY, np.uint32(1), start, stop
        )

    for start, stop in [(0, 8), (3, 9), (5, 6), (7, 7)]:
        expected = 1
        for step in range(start, stop):
            expected = (31 * expected + int(draw(jax.random.fold_in(KEY, step)))) % 2**32
        assert int(found(start, stop)) == expected


@pytest.mark.parametrize(
    ("steps", "eval_every", "drawn_bytes", "expected"),
    [(5000, 100, 1, 100), (5000, 0, 1, 125), (250, 100, 1, 50), (100, 7, 1, 1), (100, 0, 2**20, 5)],
)
def test_a_round_divides_every_interval_and_is_small(steps, eval_every, drawn_bytes, expected):
    assert round_length(experiment_of(steps=steps, eval_every=eval_every), drawn_bytes) == expected


@pytest.mark.slow
def test_runs_of_an_mlp_end_as_they_do_without_the_hint():
    experiment = experiment_of(steps=12, eval_every=8)

    @quick_jit
    def runs(rates, data):
        def one(lr):
            return run(experiment.replace(learner=experiment.learner.replace(lr=lr)), KEY, data)

        return jax.vmap(one)(rates)

    given = np.float32([0.01, 0.03]), table()
    with FUSING(True):
        assert "in_rounds_of_4" in runs.lower(*given).as_text(debug_info=True)
        found = runs(*given)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, runs(*given))


@pytest.mark.slow
def test_a_subclass_keeps_its_own_step():
    class Counting(DomainExperiment):
        def step(self, key, state, data):
            return state.replace(step=state.step + 10)

    with FUSING(True):
        steps = quick_jit(lambda data: run(experiment_of(Counting, steps=4), KEY, data)[0].step)
        assert steps(table()) == 40
