"""The GLS learner's speed and memory: python benchmarks/continual.py mnist.npz"""

import sys
import tempfile
import time

import numpy as np
from common import LAUNCHER, peak_gigabytes, report_cost, report_ratio, timed_python

SETTING = {"q": 0.336, "b": 0.331, "epsilon": 0.01}


def seconds(function) -> np.ndarray:
    """Wall and CPU times, [2, rounds], after a first call."""
    function()
    rounds = []
    for _ in range(7):
        began = time.perf_counter(), time.process_time()
        function()
        rounds.append((time.perf_counter() - began[0], time.process_time() - began[1]))
    return np.transpose(rounds)


def time_encoding(path: str) -> None:
    from ood_jax import data, ops

    images, table = data.read_npz(path).x, ops.gls_table(**SETTING).astype(np.float32)

    def encode():
        return np.asarray(ops.gls_features(ops.gls_neuron(**SETTING), images))

    assert np.array_equal(encode(), table[images])
    ours, theirs = seconds(encode), seconds(lambda: table[images])
    for index, clock in enumerate(("wall", "CPU")):
        name = f"continual: encoding {len(images):,} images, {clock} time"
        report_ratio(name, theirs[index], ours[index], 1 / 2, baseline="NumPy")


def time_command(path: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        flags = f"--config.data={path}", "--config.learners=gls", "--config.seeds=100"
        flags += ("--config.samples_per_task=96",)
        command = *LAUNCHER, "continual", *flags, f"--workdir={folder}/work"
        seconds = timed_python(*command, cache=f"{folder}/cache").seconds
    report_cost("continual: Split-MNIST with 100 seeds, wall time", seconds, "s", 30)


def learn_stream(samples: int) -> None:
    import jax

    from ood_jax import algorithms, ops

    learner, key = algorithms.GLS(10, ops.gls_neuron(**SETTING)), jax.random.key(0)
    update, rng = jax.jit(algorithms.GLS.update), np.random.default_rng(0)
    state = learner.init(key, np.zeros((1, 784), np.uint8))
    for _ in range(samples // 1000):
        batch = rng.integers(0, 256, (1000, 784), np.uint8), rng.integers(0, 10, 1000)
        state = jax.block_until_ready(update(learner, key, state, algorithms.Samples(*batch)))
    assert state.counts.sum() == samples


def main(path: str) -> None:
    for count in (20_000, 2_000_000):
        peak = peak_gigabytes(learn_stream, count)
        report_cost(f"continual: peak memory for {count:,} samples", peak, "GB")
    time_command(path)
    time_encoding(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
