"""Small experiments for the engine's tests."""

import jax
import jax.numpy as jnp
import numpy as np

from ood_jax.sweep import Experiment, grid, repeat, run
from ood_jax.sweep.stages.compile import compile_jobs
from ood_jax.sweep.stages.identify import identify
from ood_jax.sweep.stages.plan import plan
from ood_jax.sweep.stages.size import Limits, size
from ood_jax.sweep.workdir import opened


class NoisyDescent(Experiment):
    """Its result depends on every key stream, and its state holds each kind of leaf."""

    lr: float = 0.1

    def init(self, key, data):
        return {"w": jax.random.normal(key, (3,)), "key": key, "count": 0, "empty": jnp.zeros(0)}

    def advance(self, key, state, data, start, stop):
        def step(key, old):
            own, carried = jax.random.split(old["key"])
            noise = 0.1 * (jax.random.normal(key, (3,)) + jax.random.normal(own, (3,)))
            w = old["w"] - self.lr * (old["w"] - data.mean(axis=0) + noise)
            return {**old, "w": w, "key": carried, "count": old["count"] + 1}

        return repeat(step, key, state, start, stop)

    def evaluate(self, key, state, data):
        return {"w": state["w"], "count": state["count"], "coin": jax.random.uniform(key)}


class Concluding(NoisyDescent):
    def conclude(self, key, state, data):
        return {"last": jnp.log(self.lr) * state["count"] + jax.random.uniform(key)}


def points(key):
    return jax.random.normal(key, (8, 3))


TRIALS = grid(NoisyDescent(steps=25, eval_every=10), lr=[0.02, 0.1, 0.3])
_run = jax.jit(run)


def sized(trials, seeds, devices=None, **limits):
    """What a sweep's first three stages give."""
    with opened(None) as folder:
        planned = plan(identify(trials, seeds), folder)
    return size(planned, Limits(devices or jax.local_devices(), **limits))


def job_of(*arguments, **options):
    (job,) = compile_jobs(sized(*arguments, **options)).jobs
    return job


def assert_each_equals_the_run_alone(results, trials=TRIALS, data=points):
    assert results.missing == 0
    data = jax.tree_util.Partial(data) if callable(data) else data
    for trial, planned in zip(trials, results.trials, strict=True):
        for seed in results.seeds:
            record = results.records[f"{planned.id}-{seed}"]
            _, alone = _run(trial.experiment, jax.random.key(seed), data)
            assert record.metrics.keys() == alone.keys()
            for name, values in alone.items():
                np.testing.assert_allclose(record.metrics[name], values, rtol=1e-5, atol=1e-6)
