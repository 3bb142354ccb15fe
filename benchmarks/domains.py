"""The domains study against PyTorch on the same cores: python benchmarks/domains.py adult.csv

Names after the table, such as erm or cnn, choose among the comparisons.

Our time includes splitting the data, a last evaluation and writing the records; PyTorch's is its
sampling and updates alone.
"""

import dataclasses
import sys

import numpy as np
from common import BATCHED, CORES, report_ratio, torch_seconds, use_cpu

ROUNDS = 3
# The model's widths and strides, an image's shape, rows per environment and step, and steps.
CONVOLUTIONAL = {
    "mnist_cnn": ((64, 128, 128, 128), (1, 2, 1, 1), (28, 28, 2), 64, 15),
    "cnn": ((32, 64, 128), (2, 2, 2), (64, 64, 3), 32, 100),
}


def training_rows(trial) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each training environment's inputs, as our model gets them but channels first."""
    import jax

    from ood_jax.data import Sampler

    rows, split = trial.data(jax.random.key(0))
    most = int(split.counts[0].sum(axis=1).max())
    x, y, mask, *_ = jax.device_get(Sampler(rows=most, whole=True)(None, rows, split))
    x = np.ascontiguousarray(np.moveaxis(x, -1, 2))
    return [(x[env][mask[env]], y[env][mask[env]]) for env in range(len(x))]


def compare(name: str, config, model, target: float) -> None:
    from ood_jax.studies import domains
    from ood_jax.sweep import sweep

    trials = domains.STUDY.trials(config)
    environments = training_rows(trials[0])
    inputs = environments[0][0].shape[1]
    job = config.algorithms[0], (model[0], inputs, *model[1:], 2), environments
    has_batched_peer = (name, *config.algorithms) == ("mlp", "erm")
    theirs, batched, ours = [], [], []
    for _ in range(ROUNDS):
        theirs.append(torch_seconds("torch_domains", *job, config.batch_size, config.steps))
        if has_batched_peer:
            peer = "mlp", 500, environments, model[1], config.batch_size
            batched.append(torch_seconds("torch_batched", *peer))
        effort = sweep(trials, config.seeds, progress=False).effort
        ours.append(effort.cpu_seconds / (effort.runs * config.steps))
    title = f"domains: a step of `{config.algorithms[0]}` on `{name}`"
    report_ratio(title, theirs, ours, target)
    if has_batched_peer:
        report_ratio(title, batched, ours, 1.8, BATCHED)


def main(table: str, *chosen: str) -> None:
    use_cpu()
    from ood_jax.studies import domains

    adult = {"data": table, "label": "income", "env": "race", "test_envs": "Black"}
    base = domains.Config(**adult, draws=20, seeds=3, steps=1000, eval_every=0)
    for name in ("erm", "irm_v1", "group_dro"):
        if not chosen or name in chosen:
            compare("mlp", dataclasses.replace(base, algorithms=name), ("mlp", (64, 64)), 3)
    rng = np.random.default_rng(0)
    for name, (hidden, strides, shape, batch_size, steps) in CONVOLUTIONAL.items():
        if chosen and name not in chosen:
            continue
        # Few images, so that evaluating them is a small part of so short a run.
        x = rng.integers(0, 256, (120, *shape), np.uint8)
        config = domains.Config(
            data=(x, rng.integers(0, 2, 120), np.arange(120) % 3),
            test_envs="0",
            model=name,
            algorithms="erm",
            batch_size=batch_size,
            draws=1,
            seeds=CORES,
            steps=steps,
            eval_every=0,
        )
        compare(name, config, ("cnn", hidden, strides), 1)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
