"""A config's rankings and their intervals, as plain values for its workdir."""

from typing import Any

import numpy as np

from ood_jax.analysis import rank_algorithms
from ood_jax.analysis.ranking import rank_intervals, standard_errors
from ood_jax.errors import InputError
from ood_jax.studies.rank import scores, weights
from ood_jax.studies.rank.config import Config
from ood_jax.studies.rank.names import find
from ood_jax.studies.rank.sources import stale_runs


def describe(config: Config) -> dict[str, Any]:
    """All that the report shows."""
    notes: list[str] = []
    found = scores.load(config, notes)
    difficulty = weights.load(config, found.tasks, notes)
    baseline = _baseline(config, found.algorithms, notes)
    means = np.stack([np.nanmean(values, axis=1) for values in found.values], axis=1)
    seeds = np.stack([(~np.isnan(values)).sum(axis=1) for values in found.values], axis=1)
    errors = np.stack([*map(standard_errors, found.values)], axis=1)
    errors = np.where(seeds > 1, errors, found.errors)
    if baseline is not None and (bare := np.isnan(errors[baseline])).any():
        notes.append(
            f"{found.algorithms[baseline]} has no error bar on {bare.sum()} of {len(bare)} tasks, "
            "so there any difference from it scores."
        )
    if baseline is not None and ((seeds[baseline] == 1) & ~bare).any():
        notes.append("The score takes the table's error bars for standard errors.")
    ranked = rank_algorithms(
        means,
        baseline=baseline,
        errors=np.nan_to_num(errors[baseline or 0]),
        difficulty=difficulty,
        lower_is_better=found.lower_is_better,
    )
    rankings: dict[str, dict[str, Any]] = {
        name: {"values": ranking.values.tolist(), "ranks": ranking.ranks.tolist()}
        for name, ranking in ranked.items()
    }
    if len(found.algorithms) == 1:
        notes.append("There is one algorithm, so there is nothing to compare it with.")
    elif seeds.min() > 1:
        sign = -1 if found.lower_is_better else 1
        # The score has none: its threshold shrinks with more seeds, so it has no one true rank.
        sums = {"average": np.ones(len(found.tasks)), "difficulty_weighted": difficulty}
        for name, factors in sums.items():
            if factors is not None:
                bounds = rank_intervals(found.values, found.seeds, sign * factors)
                rankings[name]["intervals"] = bounds.tolist()
    else:
        notes.append("The ranks have no intervals, which need two seeds or more in every cell.")
    return {
        "algorithms": found.algorithms,
        "tasks": found.tasks,
        "means": means.tolist(),
        "errors": errors.tolist(),
        "seeds": seeds.tolist(),
        "difficulty": None if difficulty is None else difficulty.tolist(),
        "baseline": None if baseline is None else found.algorithms[baseline],
        "lower_is_better": found.lower_is_better,
        "rankings": rankings,
        "notes": list(dict.fromkeys(notes)),
        "stale_runs": stale_runs(config),
    }


def _baseline(config: Config, algorithms: list[str], notes: list[str]) -> int | None:
    try:
        return algorithms.index(find(config.baseline, algorithms, "baseline"))
    except InputError:
        if config.baseline != Config.baseline:
            raise
    notes.append("There is no score, as there is no ERM row to compare with. Set baseline for one.")
    return None
