"""Sweeps a pure function: does a ridge penalty help when a shortcut feature is reversed?"""

import jax
import jax.numpy as jnp

from ood_jax.analysis import sweep_report, write_report
from ood_jax.sweep import grid, sweep


def sample(key, rows, shortcut):
    cause, noise, blur = jax.random.normal(key, (3, rows))
    y = cause + noise
    return jnp.stack([cause, shortcut * y + blur], axis=1), y


def ridge(key, penalty, rows):
    train_key, test_key = jax.random.split(key)
    x, y = sample(train_key, rows, shortcut=1.0)
    weights = jnp.linalg.solve(x.T @ x / rows + penalty * jnp.eye(2), x.T @ y / rows)
    test_x, test_y = sample(test_key, 1000, shortcut=-1.0)
    return {
        "train_mse": jnp.mean((x @ weights - y) ** 2),
        "test_mse": jnp.mean((test_x @ weights - test_y) ** 2),
    }


# `penalty` is a float, so it is traced. `rows` is a whole number, so each value compiles once.
trials = grid(ridge, penalty=[0.01, 0.1, 1.0, 10.0, 100.0], rows=[10, 100])
results = sweep(trials, seeds=500, workdir="results/ridge")  # A second launch trains nothing.

report = sweep_report(results)
write_report(report, "results/ridge")
print(report.to_markdown())
