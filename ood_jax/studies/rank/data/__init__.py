"""From a config's sources to its rankings and their intervals, as plain values for the workdir.

`sources` reads workdirs, `domainbed`'s folders and tables into one long frame. In a table, `layout`
finds the header and the keys, `columns` the results and `summaries` the averages among them, all
by the `words` of their names. `metrics` settles the metric and its direction, `scores` the tasks
and the unit, and `weights` the tasks' difficulties.
"""

from typing import Any

import numpy as np

from ood_jax.analysis import rank_algorithms
from ood_jax.analysis.ranking import rank_intervals, standard_errors
from ood_jax.studies.rank.config import Config
from ood_jax.studies.rank.data import scores, sources, weights, words


def describe(config: Config) -> dict[str, Any]:
    """All that the report shows."""
    notes: list[str] = []
    results, lower_is_better = scores.load(sources.read_all(config, notes), config, notes)
    algorithms, tasks = [*results["algorithm"].unique()], [*results["task"].unique()]
    results = results.dropna(subset="value")
    tables = [
        rows.pivot(index="algorithm", columns="seed", values="value").loc[algorithms]
        for rows in map(results.groupby("task").get_group, tasks)
    ]
    values = [table.to_numpy(float) for table in tables]  # For each task, [algorithms, seeds].
    means = np.stack([np.nanmean(own, axis=1) for own in values], axis=1)
    seeds = np.stack([table.count(axis=1) for table in tables], axis=1)
    given = results.groupby(["algorithm", "task"])["error"].first().unstack().loc[algorithms, tasks]
    errors = np.where(seeds > 1, np.stack([*map(standard_errors, values)], axis=1), given)
    difficulty, baseline = weights.load(config, tasks, notes), None
    if config.baseline == Config.baseline and not words.is_among(config.baseline, algorithms):
        notes.append("There is no score, as there is no ERM row to compare with. Set baseline.")
    else:
        baseline = algorithms.index(words.find(config.baseline, algorithms, "baseline"))
        if (bare := np.isnan(errors[baseline])).any():
            notes.append(
                f"{algorithms[baseline]} has no error bar on {bare.sum()} of {len(bare)} tasks, so "
                "there any difference from it scores."
            )
        if ((seeds[baseline] == 1) & ~bare).any():
            notes.append("The score takes the table's error bars for standard errors.")
    ranked = rank_algorithms(
        means,
        baseline=baseline,
        errors=np.nan_to_num(errors[baseline or 0]),
        difficulty=difficulty,
        lower_is_better=lower_is_better,
    )
    rankings = {
        name: {"values": ranking.values.tolist(), "ranks": ranking.ranks.tolist()}
        for name, ranking in ranked.items()
    }
    if len(algorithms) == 1:
        notes.append("There is one algorithm, so there is nothing to compare it with.")
    elif seeds.min() > 1:
        names = [table.columns.to_numpy(str) for table in tables]
        # The score has none: its threshold shrinks with more seeds, so it has no one true rank.
        for name, factors in ("average", np.ones(len(tasks))), ("difficulty_weighted", difficulty):
            if factors is not None:
                bounds = rank_intervals(values, names, -factors if lower_is_better else factors)
                rankings[name]["intervals"] = bounds.tolist()
    else:
        notes.append("The ranks have no intervals, which need two seeds or more in every cell.")
    return {
        "algorithms": algorithms,
        "tasks": tasks,
        "means": means.tolist(),
        "errors": errors.tolist(),
        "seeds": seeds.tolist(),
        "difficulty": None if difficulty is None else difficulty.tolist(),
        "baseline": None if baseline is None else algorithms[baseline],
        "lower_is_better": lower_is_better,
        "rankings": rankings,
        "notes": list(dict.fromkeys(notes)),
        "stale_runs": sources.stale_runs(config),
    }
