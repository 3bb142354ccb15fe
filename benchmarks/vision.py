"""The vision study against PyTorch on the same cores: python benchmarks/vision.py

An epoch's time is that of a step, times the steps that 9,800 images and their 196,000 questions
take.
"""

import statistics
import time

import numpy as np
from common import CORES, report_cost, report_ratio, torch_seconds, use_cpu

ROUNDS, BATCH = 3, 64
STEPS_BY_WIDTHS = {(24, 24, 24, 24): 50, (32, 64, 128, 256): 30}


def time_scenes() -> None:
    import jax

    from ood_jax.data import SortOfClevr

    draw = jax.jit(lambda key: SortOfClevr(2, sizes=(9600, 200, 200))(key))
    seconds = []
    for seed in range(ROUNDS + 1):
        began = time.perf_counter()
        jax.block_until_ready(draw(jax.random.key(seed)))
        seconds.append(time.perf_counter() - began)
    report_cost("vision: 10,000 scenes, wall time", statistics.median(seconds[1:]), "s", 5)
    report_cost("vision: the same with compiling", seconds[0], "s")


def compare(widths: tuple[int, ...], steps: int) -> None:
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
        return torch_seconds("torch_vision", widths, task[:3], per_image, BATCH, steps // 2)

    rounds = []
    for _ in range(ROUNDS):
        effort = sweep(trial.experiment, CORES, data=task, progress=False).effort
        rounds.append((effort.cpu_seconds / (CORES * steps), theirs(True), theirs(False)))
    ours, same_step, by_question = np.transpose(rounds)
    per_epoch, size = 9800 / BATCH, f"up to {widths[-1]} channels"
    report_ratio(f"vision: a step, {size}", same_step, ours, 1)
    report_ratio(f"vision: an epoch, {size}", 20 * per_epoch * by_question, per_epoch * ours, 5)


def main() -> None:
    use_cpu()
    time_scenes()
    for widths, steps in STEPS_BY_WIDTHS.items():
        compare(widths, steps)


if __name__ == "__main__":
    main()
