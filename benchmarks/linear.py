"""The linear study against PyTorch, as a loop and batched: python benchmarks/linear.py

Our time includes generating the data, evaluating and writing the records; PyTorch's is its updates
alone.
"""

import tempfile

from common import (
    BATCHED,
    CORES,
    LAUNCHER,
    report_cost,
    report_ratio,
    timed_python,
    torch_seconds,
    use_cpu,
)

METHODS = ("erm", "irm_v1", "iga", "and_mask", "oracle")
ROUNDS = 5
# Problem, seeds per core, steps, and the ratio to reach. The sizes are the published ones.
TASKS = {"regression": ("example1", 10, 10_000, 1000), "classification": ("example2", 1, 2000, 50)}


def compare(task: str) -> None:
    import jax

    from ood_jax.data import linear_problem
    from ood_jax.studies import linear
    from ood_jax.sweep import sweep

    name, seeds_per_core, steps, target = TASKS[task]
    problem = linear_problem(name)
    x, y, *_ = jax.device_get(problem(jax.random.key(0)).train)
    config = linear.Config(problems=name, algorithms=METHODS, steps=steps)
    theirs, ours = [], []
    for _ in range(ROUNDS):
        theirs.append(sum(torch_seconds("torch_loop", m, problem.loss, x, y, 500) for m in METHODS))
        effort = sweep(linear.STUDY.trials(config), CORES * seeds_per_core, progress=False).effort
        ours.append(effort.cpu_seconds / (effort.runs / len(METHODS) * steps))
    report_ratio(f"linear: {task}, a step of five methods", theirs, ours, target)


def compare_batched() -> None:
    import jax

    from ood_jax.data import linear_problem
    from ood_jax.studies import linear
    from ood_jax.sweep import sweep

    x, y, *_ = jax.device_get(linear_problem("example2")(jax.random.key(0)).train)
    config = linear.Config(problems="example2", algorithms="erm", steps=5000)
    theirs, ours = [], []
    for _ in range(ROUNDS):
        theirs.append(torch_seconds("torch_batched", "linear", 1000, x, y))
        effort = sweep(linear.STUDY.trials(config), CORES, progress=False).effort
        ours.append(effort.cpu_seconds / (effort.runs * config.steps))
    report_ratio("linear: classification, a step of `erm`", theirs, ours, 3, BATCHED)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        flags = "--config=thesis", "--config.steps=2", f"--workdir={folder}/runs"
        peak = timed_python(*LAUNCHER, "linear", *flags, cache=f"{folder}/cache").gigabytes
    report_cost("linear: peak memory of `thesis`, cut to 2 steps", peak, "GB", 4)
    use_cpu()
    for task in TASKS:
        compare(task)
    compare_batched()


if __name__ == "__main__":
    main()
