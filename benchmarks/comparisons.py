"""How often the intervals of comparisons.csv hold the truth, in a model where it is known.

    python benchmarks/comparisons.py [REPEATS [WORLD ...]]

A row's score is a skill, signed by its class, plus standard normal noise. Part of the noise is the
row's, part is the method's on that row, and part is the run's on that row. The skill varies from
run to run, and each seed tests on its own four fifths of the rows, as in the domains study.

A second table leaves out the rows, and shows what skewed seeds do to the coverage and what the
allowance for them costs.
"""

import itertools
import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ood_jax.analysis import METRICS, Score, Scores
from ood_jax.analysis.metrics import Predictions
from ood_jax.analysis.statistics import (
    RowEffects,
    calibrated_doubt,
    reaches,
    student_quantile,
    t_interval,
)

SKILL = 0.8  # An accuracy of 0.79, and an AUROC of 0.87.


class World(NamedTuple):
    """The shares of the noise that are a method's and a run's, and how a run's skill varies.

    With `visits`, a patient has about so many rows, which share the class and nine tenths of the
    noise. `names_patients` is whether the comparison is told so, as by the field `cluster`.
    """

    of_method: float
    of_run: float
    spread: float
    positives: float = 0.4
    is_skewed: bool = False
    visits: int = 1
    names_patients: bool = False


WORLDS = {
    "rows": World(0.2, 0.002, 0.0),
    "seeds": World(0.0, 0.02, 0.2),
    "both": World(0.1, 0.05, 0.04),
    "identical": World(0.0, 0.05, 0.02),
    "rare class": World(0.2, 0.002, 0.0, positives=0.05),
    "skewed seeds": World(0.0, 0.02, 0.2, is_skewed=True),
    "visits": World(0.2, 0.002, 0.0, visits=10),
    "visits, with cluster": World(0.2, 0.002, 0.0, visits=10, names_patients=True),
}


def truth(metric: str, skill: float, world: World) -> float:
    """The mean over all rows and seeds."""
    quantiles = (np.arange(2000) + 0.5) / 2000
    luck = 1 + np.log(quantiles) if world.is_skewed else special.ndtri(quantiles)
    factor = {"accuracy": 1, "auroc": np.sqrt(2)}[metric]
    return special.ndtr(factor * (skill + world.spread * luck)).mean()


def one_study(
    rng: np.random.Generator, metric: str, world: World, rows: int, seeds: int, skills: list[float]
) -> Scores:
    """The scores of methods with these skills. The first is the baseline."""
    runs = len(skills), seeds
    patient = np.arange(rows)
    if world.visits > 1:  # Some come far more often than others.
        shares = rng.dirichlet(np.ones(rows // world.visits))
        patient = np.unique(rng.choice(len(shares), rows, p=shares), return_inverse=True)[1]
    patients = patient.max() + 1

    def noise(*shape: int) -> np.ndarray:
        own = rng.normal(size=(*shape, rows))
        if world.visits == 1:
            return own
        return np.sqrt(0.1) * own + np.sqrt(0.9) * rng.normal(size=(*shape, patients))[..., patient]

    y = (rng.random(patients) < world.positives)[patient]
    luck = 1 - rng.exponential(size=runs) if world.is_skewed else rng.normal(size=runs)
    if world.is_skewed:  # Only the baseline is steady, or the skews would cancel.
        luck[0] = 0
    scores = (
        (np.array(skills)[:, None] + world.spread * luck)[..., None] * (2 * y - 1)
        + np.sqrt(1 - world.of_method - world.of_run) * noise()
        + np.sqrt(world.of_method) * noise(runs[0], 1)
        + np.sqrt(world.of_run) * noise(*runs)
    )
    size = patients * 4 // 5
    is_tested = np.array([rng.permutation(patients)[patient] < size for _ in range(seeds)])
    run, row = np.nonzero(np.tile(is_tested, (len(skills), 1)))
    chance = special.expit(scores.reshape(-1, rows)[run, row])
    predictions = Predictions.of(y[row], np.stack([1 - chance, chance], axis=1))
    cells = predictions, run, len(skills) * seeds
    units, counts = row, (np.mean(1 / is_tested.sum(axis=1)), np.inf)
    if world.names_patients:
        units, counts = patient[row], (1 / size, size)
    values = METRICS[metric].by_cell(*cells).reshape(runs)
    shifts = METRICS[metric].shifts(*cells, units).reshape(*runs, -1)
    found = [
        Score((m,), metric, values[m], effects=RowEffects(shifts[m], *counts))
        for m in range(len(skills))
    ]
    return Scores(("method",), list(range(seeds)), found)


def simulate(
    metric: str, name: str, rows: int, seeds: int, methods: int, repeats: int, gain: float = 0.0
) -> dict[str, float]:
    """Shares of the studies in which all intervals held, and in which all lay above 0.

    `seeds_only` is the first share for Student's intervals over the seeds alone. A study that
    lacks an interval counts as `absent`, and in no other share.
    """
    rng, world = np.random.default_rng(0), WORLDS[name]
    base = world._replace(spread=0.0) if world.is_skewed else world
    true = truth(metric, SKILL + gain, world) - truth(metric, SKILL, base)
    outcomes = []
    for _ in range(repeats):
        scores = one_study(rng, metric, world, rows, seeds, [SKILL] + [SKILL + gain] * methods)
        found = scores.compare("method", [(m + 1, 0) for m in range(methods)], over_rows=True)
        low, high = found["low"].to_numpy(), found["high"].to_numpy()
        if not np.isnan(low).any():
            differences = (row.values - scores.rows[0].values for row in scores.rows[1:])
            plain = [t_interval(one, confidence=1 - 0.05 / methods) for one in differences]
            misses = any(one.low > true or one.high < true for one in plain)
            outcomes.append((((low <= true) & (true <= high)).all(), not misses, (low > 0).mean()))
    shares = zip(("coverage", "seeds_only", "found"), np.mean(outcomes, axis=0), strict=True)
    return {"truth": true, **dict(shares), "absent": 1 - len(outcomes) / repeats}


def seeds_alone(seeds: int, methods: int, repeats: int = 100_000) -> dict[str, float]:
    """The share of studies in which all intervals hold, by the skewness of gamma differences.

    The methods are independent. `gain` is the least difference that is found in four of five
    studies with normal seeds, in standard deviations of one seed's difference. `student` has both
    for Student's interval, and `uncalibrated` for that of `paired_bootstrap`.
    """
    rng, confidence, found = np.random.default_rng(1), 1 - 0.05 / methods, {}
    for skewness in range(4):
        size, shape = (repeats, seeds), 4 / max(skewness, 1) ** 2
        values = shape - rng.gamma(shape, size=size) if skewness else rng.normal(size=size)
        mean = values.mean(axis=1)
        terms = (values - mean[:, None]) / np.sqrt(seeds * (seeds - 1))
        kinds = {
            "": reaches(terms, seeds, confidence, calibrated_doubt(seeds, confidence)),
            "uncalibrated ": reaches(terms, seeds, confidence),
            "student ": [student_quantile(seeds, confidence) * np.linalg.norm(terms, axis=1)] * 2,
        }
        for kind, (below, above) in kinds.items():
            if not skewness:
                found[f"{kind}gain"] = np.quantile(below - mean, 0.8)
            if not kind or skewness == 2:
                found[f"{kind}{skewness}"] = np.mean((mean <= below) & (-mean <= above)) ** methods
    return found


def main(repeats: int, worlds: list[str]) -> None:
    sizes = [(100, 2, 1), (100, 3, 1), (100, 10, 1), (2000, 2, 1), (2000, 3, 1), (2000, 10, 1)]
    sizes += [(100, 3, 10), (100, 10, 10), (1000, 5, 10)]
    cases = [
        (metric, name, *size)
        for metric in ("accuracy", "auroc")
        for name in worlds
        for size in sizes
    ]
    results = [simulate(*case, repeats, 0.0 if case[1] == "identical" else 0.15) for case in cases]
    keys = pd.DataFrame(cases, columns=["metric", "world", "rows", "seeds", "methods"])
    print(keys.join(pd.DataFrame(results)).round(3).to_string(index=False))
    alone = list(itertools.product((3, 5, 10, 20), (1, 10)))
    keys = pd.DataFrame(alone, columns=["seeds", "methods"])
    found = pd.DataFrame([seeds_alone(*case) for case in alone]).sort_index(axis=1)
    print(keys.join(found).round(3).to_string(index=False))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200, sys.argv[2:] or list(WORLDS))
