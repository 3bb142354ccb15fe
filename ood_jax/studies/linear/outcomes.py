"""Each cell's results after model selection, and the tidy tables of them."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from ood_jax.algorithms import EQRM, IBIRM, JTT
from ood_jax.analysis import Interval, Summary, paired_bootstrap, select_draws, summarise
from ood_jax.studies.linear.config import Cell, Config
from ood_jax.studies.shared.common import seed_table
from ood_jax.sweep import Results

_DELAYS = {name for kind in (EQRM, IBIRM, JTT) for name in kind.schedule}


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A cell's runs, draws by seeds, and the draw chosen on each seed (-1 for none)."""

    results: Results
    chosen: np.ndarray

    def selected(self, metric: str) -> np.ndarray:
        """The chosen runs' last values, [seeds, environments or 1]; NaN where none is chosen."""
        values = self.results.final(metric)[self.chosen, np.arange(len(self.chosen))]
        return np.where(self.chosen[:, None] >= 0, values.reshape(len(values), -1), np.nan)

    def overall(self, metric: str) -> np.ndarray:
        """`selected`, averaged over environments: [seeds]."""
        return self.selected(metric).mean(axis=1)

    def count(self, status: str) -> int:
        return int(np.count_nonzero(self.results.status == status))

    def choices(self) -> list[tuple[int, int, dict[str, float]]]:
        """Each chosen draw, its number of seeds and its hyperparameters; the commonest first."""
        draws, counts = np.unique(self.chosen[self.chosen >= 0], return_counts=True)
        ranked = sorted(
            zip(draws.tolist(), counts.tolist(), strict=True), key=lambda pair: -pair[1]
        )
        return [(d, n, self.results.trials[d].labels["hyperparameters"]) for d, n in ranked]


def select(results: Results, config: Config) -> dict[Cell, Outcome]:
    """Chooses draws by validation error. A seed counts once all of its draws are finished."""
    draws: dict[Cell, list[Any]] = {}
    for trial in results.trials:
        draws.setdefault(Cell(*(trial.labels[name] for name in Cell._fields)), []).append(trial)
    outcomes = {}
    for cell, trials in draws.items():
        runs = results.subset(trials)
        errors = runs.final("validation_error").reshape(*runs.status.shape, -1).mean(axis=-1)
        errors[:, (runs.status == "missing").any(axis=0)] = np.nan
        errors[never_on(runs, config.steps)] = np.nan
        outcomes[cell] = Outcome(
            runs, select_draws(errors, per_seed=config.selection == "per_seed")
        )
    return outcomes


def never_on(runs: Results, steps: int) -> np.ndarray:
    """Whether each draw ended in its warm-up. `trials` plans none, but a workdir may hold some."""

    def is_late(values: dict[str, Any]) -> bool:
        delays = (values.get(name) for name in _DELAYS)
        return any(isinstance(delay, int | float) and delay >= steps for delay in delays)

    return np.array([is_late(trial.labels["hyperparameters"]) for trial in runs.trials])


def compare_with_erm(outcomes: dict[Cell, Outcome]) -> dict[Cell, Interval]:
    """Each method's test error minus ERM's on the same seeds."""

    def compare(cell: Cell, *pair: Outcome) -> Interval:
        # On a classification problem, a seed's error tends to be near 0 or near chance.
        jump = 0.5 * (cell.generator().loss == "logistic")
        return paired_bootstrap(*(each.overall("test_error") for each in pair), jump=jump)

    return {
        cell: compare(cell, outcome, erm)
        for cell, outcome in outcomes.items()
        if cell.algorithm != "erm" and (erm := outcomes.get(cell._replace(algorithm="erm")))
    }


def tidy_tables(
    outcomes: dict[Cell, Outcome], comparisons: dict[Cell, Interval], swept: list[str]
) -> dict[str, pd.DataFrame]:
    """summary.csv, comparisons.csv and selection.csv."""

    def frame(rows: list[tuple[Any, ...]], before: list[str], after: list[str]) -> pd.DataFrame:
        whole = pd.DataFrame(rows, columns=[*Cell._fields, *before, *after])
        return whole[["problem", "algorithm", *before, *swept, *after]]

    summary, selection = [], []
    for cell, outcome in outcomes.items():
        summary += [(*cell, env, metric, *values) for env, metric, values in _summaries(outcome)]
        for draw, seeds, hyperparameters in outcome.choices():
            selection += [(*cell, draw, seeds, *item) for item in hyperparameters.items()]
    differences = [(*cell, "erm", "test_error", *i) for cell, i in comparisons.items() if i.n]
    return {
        "summary": frame(summary, ["env"], ["metric", *Summary._fields]),
        "comparisons": frame(differences, [], ["baseline", "metric", *Interval._fields]),
        "selection": frame(selection, [], ["draw", "seeds", "hyperparameter", "value"]),
    }


def by_seed(outcomes: dict[Cell, Outcome], config: Config, seeds: list[int]) -> pd.DataFrame:
    """seeds.csv. A task is a problem at one value of whatever is swept."""

    def task(cell: Cell) -> str:
        return " ".join([cell.problem, *(f"{n}={getattr(cell, n)}" for n in config.swept)])

    cells = (
        ("linear", task(cell), cell.algorithm, "", "test_error", outcome.overall("test_error"))
        for cell, outcome in outcomes.items()
    )
    return seed_table(seeds, cells)


def by_environment(outcome: Outcome, metric: str) -> dict[str, Summary]:
    """A metric in environments E1, E2, ..."""
    return {f"E{env + 1}": summarise(row) for env, row in enumerate(outcome.selected(metric).T)}


def _summaries(outcome: Outcome) -> list[tuple[str, str, Summary]]:
    rows = []
    for metric in ("test_error", "validation_error"):
        rows += [(env, metric, values) for env, values in by_environment(outcome, metric).items()]
        rows.append(("all", metric, summarise(outcome.overall(metric))))
    rows.append(("all", "spurious_share", summarise(outcome.overall("spurious_share"))))
    if diverged := outcome.count("diverged"):
        finished = diverged + outcome.count("ok")
        rows.append(("all", "diverged_share", Summary(diverged / finished, np.nan, finished)))
    return [row for row in rows if row[2].n]
