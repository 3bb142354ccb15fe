"""The GLS learner's speed and memory: python benchmarks/continual.py mnist.npz"""

import concurrent.futures
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

SETTING = {"q": 0.336, "b": 0.331, "epsilon": 0.01}


def seconds(function) -> tuple[float, float]:
    """The medians of wall and CPU time, after a first call."""
    function()
    rounds = []
    for _ in range(7):
        began = time.perf_counter(), time.process_time()
        function()
        rounds.append((time.perf_counter() - began[0], time.process_time() - began[1]))
    return tuple(map(statistics.median, zip(*rounds, strict=True)))


def time_encoding(path: str) -> None:
    from ood_jax import data, ops

    images, table = data.read_npz(path).x, ops.gls_table(**SETTING).astype(np.float32)

    def encode():
        return np.asarray(ops.gls_features(ops.gls_neuron(**SETTING), images))

    assert np.array_equal(encode(), table[images])
    ours, theirs = seconds(encode), seconds(lambda: table[images])
    for index, clock in enumerate(("wall", "CPU")):
        print(
            f"Encoding {len(images):,} images, {clock} time: NumPy {1e3 * theirs[index]:.0f} ms, "
            f"ood_jax {1e3 * ours[index]:.0f} ms; {ours[index] / theirs[index]:.2f} times its time "
            "(target 2)"
        )


def time_command(path: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        flags = {"data": path, "learners": "gls", "seeds": 100}
        command = [sys.executable, "-m", "ood_jax.launch", "continual", f"--workdir={folder}/work"]
        command += [f"--config.{name}={value}" for name, value in flags.items()]
        began, variables = time.perf_counter(), os.environ | {"XDG_CACHE_HOME": folder}
        done = subprocess.run(command, env=variables, check=True, capture_output=True, text=True)
        print(f"100 seeds, with nothing cached: {time.perf_counter() - began:.1f} s (target 30)")
        print(*(line for line in done.stdout.splitlines() if line.startswith(("| gls", "Trained"))))


def peak_megabytes(samples: int) -> float:
    import jax

    from ood_jax import algorithms, ops

    learner, key = algorithms.GLS(10, ops.gls_neuron(**SETTING)), jax.random.key(0)
    update, rng = jax.jit(algorithms.GLS.update), np.random.default_rng(0)
    state = learner.init(key, np.zeros((1, 784), np.uint8))
    for _ in range(samples // 1000):
        batch = rng.integers(0, 256, (1000, 784), np.uint8), rng.integers(0, 10, 1000)
        state = jax.block_until_ready(update(learner, key, state, algorithms.Samples(*batch)))
    assert state.counts.sum() == samples
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def main(path: str) -> None:
    context = multiprocessing.get_context("spawn")
    # First, as a child's peak starts from its parent's.
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for count in (20_000, 2_000_000):
            print(
                f"Peak for {count:,} samples: {pool.submit(peak_megabytes, count).result():.0f} MB"
            )
    time_command(path)
    time_encoding(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
