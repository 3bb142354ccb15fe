"""The linear study against a plain PyTorch loop on the same cores: python benchmarks/linear.py

Needs the `benchmark` extra. Each side keeps every core busy, PyTorch with one process per core, and
they take turns so that a busy machine slows both. Our time includes generating the data, evaluating
and writing the records; PyTorch's is its updates alone.
"""

import concurrent.futures
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile

import numpy as np

METHODS = ("erm", "irm_v1", "iga", "and_mask", "oracle")
CORES = len(os.sched_getaffinity(0))
ROUNDS = 5
# Problem, seeds per core, steps, and the ratio to reach. The sizes are the published ones.
TASKS = {"regression": ("example1", 10, 10_000, 1000), "classification": ("example2", 1, 2000, 20)}


def torch_seconds(loss: str, x: np.ndarray, y: np.ndarray) -> float:
    """CPU seconds for one step of each method."""
    import torch_loop

    return sum(torch_loop.cpu_seconds_per_step(method, loss, x, y, 500) for method in METHODS)


def compare(task: str, pool: concurrent.futures.Executor) -> None:
    import jax

    from ood_jax.data import linear_problem
    from ood_jax.studies import linear
    from ood_jax.sweep import sweep

    name, seeds_per_core, steps, target = TASKS[task]
    problem = linear_problem(name)
    x, y, *_ = jax.device_get(problem(jax.random.key(0)).train)
    config = linear.Config(problems=name, algorithms=METHODS, steps=steps)
    theirs, ours, efforts = [], [], []
    for _ in range(ROUNDS):
        workers = [pool.submit(torch_seconds, problem.loss, x, y) for _ in range(CORES)]
        theirs.append(statistics.mean(worker.result() for worker in workers))
        effort = sweep(linear.STUDY.trials(config), CORES * seeds_per_core, progress=False).effort
        ours.append(effort.cpu_seconds / (effort.runs / len(METHODS) * steps))
        efforts.append(effort)
    ratios = np.divide(theirs, ours)
    busy = statistics.median(effort.cpu_seconds / effort.train_seconds for effort in efforts)
    print(
        f"{task}: PyTorch {1e6 * np.median(theirs):,.0f} µs, ood_jax {1e6 * np.median(ours):.3g}"
        f" µs for a step of all five; {np.median(ratios):,.1f} times (rounds {ratios.min():,.1f} "
        f"to {ratios.max():,.1f}; target {target:,}); {busy:.2f} of {CORES} cores busy; compiling "
        f"{efforts[0].compile_seconds:.1f} s",
        flush=True,
    )


def full_protocol_memory() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = ["linear", "--config=thesis", "--config.steps=2", f"--workdir={folder}/runs"]
        environment = {**os.environ, "JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
        launcher = [sys.executable, "-m", "ood_jax.launch", *command]
        subprocess.run(launcher, env=environment, check=True, capture_output=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    print(f"thesis config at 2 steps: peak memory {peak / 1e9:.2f} GB (target 4)")


def main() -> None:
    full_protocol_memory()  # First, while it is the only child whose peak is counted.

    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", CORES)
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(CORES, mp_context=context) as pool:
        for task in TASKS:
            compare(task, pool)


if __name__ == "__main__":
    main()
