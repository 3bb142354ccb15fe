"""The engine on many small runs, through the real command: python benchmarks/scaling.py

A run is 1,000 steps on a regression problem of 3 environments by 100 rows.
"""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time

STUDY = [
    *("linear", "--config=thesis", "--config.problems=example1"),
    *("--config.algorithms=erm,irm_v1,iga,and_mask,oracle", "--config.n_samples=100"),
    "--config.steps=1000",
]
RUNS_PER_SEED = 5 * 20


def launch_and_print_effort() -> None:
    """The launcher, followed by a line with the sweep's own timings."""
    from ood_jax import sweep
    from ood_jax.launch.main import main

    efforts, plain = [], sweep.sweep

    def observed(**arguments):
        results = plain(**arguments)
        efforts.append(results.effort)
        return results

    sweep.sweep = observed
    main()
    print(json.dumps(dataclasses.asdict(efforts[0])))


def measure(runs: int, workdir: str, cache: str) -> dict[str, float]:
    flags = [f"--config.seeds={runs // RUNS_PER_SEED}", f"--workdir={workdir}"]
    environment = {**os.environ, "JAX_COMPILATION_CACHE_DIR": cache}
    began = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, __file__, *STUDY, *flags], env=environment, stdout=subprocess.PIPE
    ) as process:
        effort = json.loads(process.stdout.read().splitlines()[-1])
        _, _, usage = os.wait4(process.pid, 0)
    total = time.perf_counter() - began
    own = total - effort["compile_seconds"] - effort["device_seconds"]
    print(
        f"{runs:,} runs, {effort['runs']:,} trained: {total:.1f} s, of which compiling "
        f"{effort['compile_seconds']:.1f}, on the devices {effort['device_seconds']:.1f} and all "
        f"else {own:.1f}; peak memory {usage.ru_maxrss * 1024 / 1e9:.2f} GB",
        flush=True,
    )
    return {**effort, "total": total, "own": own}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small = measure(10_000, f"{folder}/small", f"{folder}/small-cache")
        large = measure(100_000, f"{folder}/large", f"{folder}/large-cache")
        resumed = measure(100_000, f"{folder}/large", f"{folder}/large-cache")
    print(f"Start-up, planning, writing and reporting: {large['own']:.1f} s (target 20)")
    print(
        f"Ten times the runs: {large['total'] / small['total']:.1f} times the time, or "
        f"{large['train_seconds'] / small['train_seconds']:.1f} for training alone (target 11)"
    )
    print(f"Resuming the finished sweep: {resumed['total']:.1f} s (target 15)")


if __name__ == "__main__":
    if sys.argv[1:]:
        launch_and_print_effort()
    else:
        main()
