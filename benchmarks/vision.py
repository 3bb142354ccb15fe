"""The vision study against PyTorch on the same cores: python benchmarks/vision.py

Needs the `benchmark` extra. The method is that of benchmarks/domains.py. An epoch's time is that of
a step, times the steps that 9,800 images and their 196,000 questions take.
"""

import concurrent.futures
import multiprocessing
import os
import statistics
import time

import numpy as np

CORES = len(os.sched_getaffinity(0))
ROUNDS, BATCH = 3, 64
STEPS_BY_WIDTHS = {(24, 24, 24, 24): 50, (32, 64, 128, 256): 30}


def torch_seconds(*arguments) -> float:
    import torch_vision

    return torch_vision.cpu_seconds_per_step(*arguments)


def time_scenes() -> None:
    import jax

    from ood_jax.data import SortOfClevr

    draw = jax.jit(lambda key: SortOfClevr(2, sizes=(9600, 200, 200))(key))
    seconds = []
    for seed in range(ROUNDS + 1):
        began = time.perf_counter()
        jax.block_until_ready(draw(jax.random.key(seed)))
        seconds.append(time.perf_counter() - began)
    print(
        f"10,000 scenes with their questions: {statistics.median(seconds[1:]):.2f} s (target 5); "
        f"{seconds[0]:.1f} s the first time, with compiling",
        flush=True,
    )


def compare(widths: tuple[int, ...], steps: int, pool: concurrent.futures.Executor) -> None:
    import jax

    from ood_jax.studies import vision
    from ood_jax.sweep import sweep

    few = {"images": 2 * BATCH, "validation_images": 1, "test_images": 1, "settling_batches": 0}
    config = vision.Config(
        models="cnn", variants="0", widths=widths, steps=steps, **few, eval_every=0
    )
    (trial,) = vision.STUDY.trials(config)
    task = jax.device_get(jax.jit(lambda key: trial.data(key))(jax.random.key(0)))

    def theirs(per_image: bool) -> float:
        arguments = widths, task[:3], per_image, BATCH, steps // 2
        workers = [pool.submit(torch_seconds, *arguments) for _ in range(CORES)]
        return statistics.mean(worker.result() for worker in workers)

    rounds = []
    for _ in range(ROUNDS):
        effort = sweep(trial.experiment, CORES, data=task, progress=False).effort
        rounds.append((effort.cpu_seconds / (CORES * steps), theirs(True), theirs(False)))
    ours, same_step, by_question = np.transpose(rounds)
    per_epoch = 9800 / BATCH
    for name, mine, other, target in (
        ("a step", ours, same_step, "1 / 1.5 = 0.67"),
        ("an epoch", per_epoch * ours, 20 * per_epoch * by_question, "5"),
    ):
        ratios = other / mine
        print(
            f"widths {widths}, {name}: PyTorch {np.median(other):.3f} s, ood_jax "
            f"{np.median(mine):.3f} s; {np.median(ratios):.2f} times as fast (rounds "
            f"{ratios.min():.2f} to {ratios.max():.2f}; target {target})",
            flush=True,
        )


def main() -> None:
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", CORES)
    time_scenes()
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(CORES, mp_context=context) as pool:
        for widths, steps in STEPS_BY_WIDTHS.items():
            compare(widths, steps, pool)


if __name__ == "__main__":
    main()
