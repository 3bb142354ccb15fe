"""Sweeps an experiment with a state, so that it has learning curves and checkpoints."""

import jax
import jax.numpy as jnp

from ood_jax.algorithms import IRMv1, LinearModel
from ood_jax.data import linear_problem
from ood_jax.sweep import Experiment, grid, repeat, sweep


class MinibatchIRM(Experiment):
    irm_weight: float = 0.9

    @property
    def learner(self):
        return IRMv1(LinearModel(), "squared", form="scale_offset", irm_weight=self.irm_weight)

    def init(self, key, data):
        return self.learner.init(key, data.train)

    def advance(self, key, state, data, start, stop):
        def step(key, state):
            rows = jax.random.choice(key, data.train.x.shape[1], (128,))
            return self.learner.step(key, state, jax.tree.map(lambda a: a[:, rows], data.train))[0]

        return repeat(step, key, state, start, stop)

    def evaluate(self, key, state, data):
        return {"test_mse": jnp.mean((self.learner.predict(state, data.test.x) - data.test.y) ** 2)}


trials = grid(MinibatchIRM(steps=3000, eval_every=1000), irm_weight=[0.0, 0.01, 0.9])
results = sweep(trials, seeds=8, data=linear_problem("example1"), workdir="results/minibatch")
print(results.to_frame().groupby(["irm_weight", "step"])["test_mse"].mean().unstack())
