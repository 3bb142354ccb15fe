"""A config's rankings and their bootstrap, as plain values for its workdir."""

from typing import Any

import numpy as np

from ood_jax.analysis import rank_algorithms
from ood_jax.analysis.ranking import resample_seeds, standard_errors
from ood_jax.errors import InputError
from ood_jax.studies.rank import scores, weights
from ood_jax.studies.rank.config import Config
from ood_jax.studies.rank.names import find

_MAX_RESAMPLED_VALUES = 50_000_000
_FEW_SEEDS = 10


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
    options = {
        "baseline": baseline,
        "difficulty": difficulty,
        "lower_is_better": found.lower_is_better,
    }
    bars = np.nan_to_num(errors[baseline or 0])
    rankings: dict[str, dict[str, Any]] = {
        name: {"values": ranking.values.tolist(), "ranks": ranking.ranks.tolist()}
        for name, ranking in rank_algorithms(means, errors=bars, **options).items()  # type: ignore[arg-type]
    }
    if seeds.min() > 1:
        _add_bootstrap(rankings, found, config.resamples, options)
        if seeds.min() < _FEW_SEEDS:
            notes.append(
                f"With {seeds.min()} seeds, the bootstrap makes ranks look surer than they are."
            )
    else:
        notes.append("There is no bootstrap, which needs two seeds or more in every cell.")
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
    }


def _baseline(config: Config, algorithms: list[str], notes: list[str]) -> int | None:
    try:
        return algorithms.index(find(config.baseline, algorithms, "baseline"))
    except InputError:
        if config.baseline != Config.baseline:
            raise
    notes.append("There is no score, as there is no ERM row to compare with. Set baseline for one.")
    return None


def _add_bootstrap(
    rankings: dict[str, dict[str, Any]], found: scores.Scores, resamples: int, options: dict
) -> None:
    widest = max(len(found.algorithms) * len(found.tasks), *(v.shape[1] for v in found.values))
    if resamples * widest > _MAX_RESAMPLED_VALUES:
        raise InputError(
            f"For these results, resamples must be at most {_MAX_RESAMPLED_VALUES // widest:,}."
        )
    means, errors = resample_seeds(found.values, resamples, options["baseline"] or 0)
    for name, (_, ranks) in rank_algorithms(means, errors=errors, **options).items():
        best, worst = np.quantile(ranks, [0.025, 0.975], axis=0, method="inverted_cdf").tolist()
        rankings[name] |= {
            "best": best,
            "worst": worst,
            "same_rank": (ranks == rankings[name]["ranks"]).mean(axis=0).tolist(),
            "first": (ranks == 1).mean(axis=0).tolist(),
        }
