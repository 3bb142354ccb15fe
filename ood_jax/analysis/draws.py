"""The runs of the draw that validates best, for each setting of a sweep."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ood_jax.analysis.selection import select_draws
from ood_jax.sweep import Record, Results
from ood_jax.sweep.identity import run_id

Key = TypeVar("Key", bound=Hashable)


class Draw(NamedTuple):
    """A trial's labels; its runs by seed, None where missing or diverged; and how many diverged."""

    labels: dict[str, Any]
    runs: list[Record | None]
    diverged: int


def best_draws(
    results: Results, setting: Callable[[dict[str, Any]], Key], accuracy: str
) -> dict[Key, Draw]:
    """Among the trials whose labels give the same `setting`, the one that `select_draws` chooses.

    `accuracy` names the metric, which is averaged at the last step. A setting with one trial need
    not have it. Where no run has finished, the first trial stands for its setting.
    """
    draws: dict[Key, list[Draw]] = {}
    for trial, status in zip(results.trials, results.status, strict=True):
        records = (results.records.get(run_id(trial.id, seed)) for seed in results.seeds)
        runs = [run if run and run.status == "ok" else None for run in records]
        draw = Draw(trial.labels, runs, int((status == "diverged").sum()))
        draws.setdefault(setting(trial.labels), []).append(draw)
    return {key: _best(own, accuracy) for key, own in draws.items()}


def _best(draws: list[Draw], accuracy: str) -> Draw:
    if len(draws) == 1:
        return draws[0]
    errors = [
        [1 - np.mean(run.metrics[accuracy][-1]) if run else np.nan for run in draw.runs]
        for draw in draws
    ]
    return draws[max(int(select_draws(np.array(errors)).max()), 0)]
