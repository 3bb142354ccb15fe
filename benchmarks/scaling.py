"""The engine on many small runs, through the real command: python benchmarks/scaling.py

A run is 1,000 steps on a regression problem of 3 environments by 100 rows.
"""

import dataclasses
import json
import sys
import tempfile

from common import report_cost, timed_python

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

    def observed(*arguments, **options):
        results = plain(*arguments, **options)
        efforts.append(results.effort)
        return results

    sweep.sweep = observed
    main()
    print(json.dumps(dataclasses.asdict(efforts[0])))


def measure(runs: int, workdir: str, cache: str) -> dict[str, float]:
    flags = [f"--config.seeds={runs // RUNS_PER_SEED}", f"--workdir={workdir}"]
    done = timed_python(__file__, *STUDY, *flags, cache=cache)
    effort = json.loads(done.lines[-1])
    own = done.seconds - effort["compile_seconds"] - effort["device_seconds"]
    return {**effort, "total": done.seconds, "own": own, "peak": done.gigabytes}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small = measure(10_000, f"{folder}/small", f"{folder}/small-cache")
        large = measure(100_000, f"{folder}/large", f"{folder}/large-cache")
        resumed = measure(100_000, f"{folder}/large", f"{folder}/large-cache")
    report_cost("engine: 10,000 runs, wall time", small["total"], "s")
    report_cost("engine: 100,000 runs, wall time", large["total"], "s")
    report_cost("engine: of that, compiling", large["compile_seconds"], "s")
    report_cost("engine: of that, starting, planning, writing and reporting", large["own"], "s", 20)
    report_cost("engine: peak memory for 100,000 runs", large["peak"], "GB")
    growth = large["train_seconds"] / small["train_seconds"]
    report_cost("engine: training time for ten times the runs", growth, "times", 11)
    report_cost("engine: running the finished 100,000 again", resumed["total"], "s", 15)


if __name__ == "__main__":
    if sys.argv[1:]:
        launch_and_print_effort()
    else:
        main()
