"""`tuned_in`: an earlier sweep's winning hyperparameters become a launch's only draw."""

import dataclasses
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ood_jax import sweep
from ood_jax.analysis import Report, Table, select_draws
from ood_jax.errors import InputError
from ood_jax.studies.shared.hyperparameters import Variant, as_text
from ood_jax.sweep import Results
from ood_jax.sweep.identity import Describer
from ood_jax.sweep.workdir import Workdir

# The fields whose change says nothing against the earlier choice.
_UNRELATED = {
    *("seeds", "draws", "tuned_in", "chunk_size", "memory_gb", "checkpoint_seconds"),
    *("algorithms", "problems", "test_envs", "in_turn", "selection", "metrics", "baseline"),
}


class Tuning(NamedTuple):
    """What a report says of the earlier sweep.

    Attributes:
        note: Where, on which seeds and by which score the winners were chosen.
        winners: A row for each method and task.
    """

    note: str
    winners: list[dict[str, Any]]

    @classmethod
    def of(cls, earlier: Results, config: Any, score: str, winners: list[dict[str, Any]]) -> Self:
        stored, count = earlier.about["config"], len(earlier.seeds)
        seeds = f"seeds 0 to {count - 1}" if count > 1 else "seed 0"
        others = f"Seeds from {count} on had no part in the choice."
        note = (
            f"The hyperparameters were tuned in {config.tuned_in}, on {seeds} with draws="
            f"{stored['draws']}, by {score}. "
            f"{others if config.seeds > count else 'Every seed here had a part in the choice.'}"
        )
        names = [field.name for field in dataclasses.fields(config) if field.name in stored]
        changed = [
            name
            for name in names
            if name not in _UNRELATED and Describer()(getattr(config, name)) != stored[name]
        ]
        return cls(
            note + f" That launch differed in {', '.join(changed)}." * bool(changed), winners
        )


def with_tuning(report: Report, results: Results) -> Report:
    """The report with the note and the table of winners, if its hyperparameters were tuned."""
    if not (stored := results.about.get("data", {}).get("tuning")):
        return report
    note, winners = Tuning(**stored)
    caption = "The winners of the earlier launch, with the number that each draw had there."
    table = Table("Tuned hyperparameters", caption, pd.DataFrame(winners))
    return dataclasses.replace(report, tables=[*report.tables, table], notes=[note, *report.notes])


def earlier_results(path: str, study: str) -> Results:
    """The finished search in that workdir. A rerun in the same folder does not hide it."""
    results, launch = sweep.load(path), len(Workdir(path).launches())
    if results.about.get("study") != study:
        raise InputError(f"tuned_in must be a workdir of the {study} study, and {path} is not.")
    while source := results.about["config"].get("tuned_in"):
        is_same = len({os.path.realpath(os.path.expanduser(p)) for p in (source, path)}) == 1
        if not (is_same and launch):
            raise InputError(f"{path} tuned nothing itself. It took its winners from {source}.")
        results, launch = sweep.load(path, launch), launch - 1
    if results.missing:
        raise InputError(
            f"{path} is incomplete: {results.missing:,} of its runs are missing. Finish it first, "
            "since its winners may still change."
        )
    return results


def rivals(
    variant: Variant, given: Mapping[str, Any], earlier: Mapping[str, Variant], path: str
) -> list[str]:
    """The earlier methods whose draws compete: this algorithm, at values that suit `given`."""
    names = [
        name
        for name, (algorithm, values) in earlier.items()
        if algorithm == variant.algorithm
        and all(as_text(given.get(key, v)) == as_text(v) for key, v in values.items())
    ]
    if not names:
        raise InputError(
            f"{path} did not tune {variant.name} with these settings. It has {', '.join(earlier)}."
        )
    return names


def best_draw(draws: Sequence[dict[str, Any]], scores: np.ndarray) -> dict[str, Any] | None:
    """The labels of the draw with the best mean of scores[draws, seeds]. NaN marks a lost run."""
    best = select_draws(-scores).max() if len(draws) else -1
    return draws[best] if best >= 0 else None


def tuned_values(
    labels: Mapping[str, Any], given: Mapping[str, Any], fields: Collection[str]
) -> dict[str, Any]:
    """The winner's hyperparameters, except those to which the config gives a value itself."""

    def restored(name: str, value: Any) -> Any:
        if name not in fields or isinstance(value, dict):
            raise InputError(
                f"The tuned {name} of {labels['algorithm']} cannot be used. If the method still "
                "has it, set it in hyperparameters."
            )
        return tuple(restored(name, item) for item in value) if isinstance(value, list) else value

    found = labels["hyperparameters"].items()
    return {name: restored(name, value) for name, value in found if name not in given} | dict(given)


def winner_row(labels: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """The last cells of a row of `Tuning.winners`."""
    texts = (f"{k}={v:.4g}" if type(v) is float else f"{k}={as_text(v)}" for k, v in values.items())
    return {"draw": labels["draw"], "hyperparameters": ", ".join(texts)}
