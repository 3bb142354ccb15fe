"""How often the intervals of comparisons.csv hold the truth, in a model where it is known.

    python benchmarks/comparisons.py [REPEATS]

A row's score is a skill, signed by its class, plus standard normal noise. Part of the noise is the
row's, part is the method's on that row, and part is the run's on that row. The skill varies from
run to run, and each seed tests on its own four fifths of the rows, as in the domains study.
"""

import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ood_jax.analysis import METRICS, Score, Scores
from ood_jax.analysis.metrics import Predictions
from ood_jax.analysis.statistics import RowEffects, t_interval

SKILL = 0.8  # An accuracy of 0.79, and an AUROC of 0.87.


class World(NamedTuple):
    """The shares of the noise that are a method's and a run's, and how a run's skill varies."""

    of_method: float
    of_run: float
    spread: float
    positives: float = 0.4
    is_skewed: bool = False


WORLDS = {
    "rows": World(0.2, 0.002, 0.0),
    "seeds": World(0.0, 0.02, 0.2),
    "both": World(0.1, 0.05, 0.04),
    "identical": World(0.0, 0.05, 0.02),
    "rare class": World(0.2, 0.002, 0.0, positives=0.05),
    "skewed seeds": World(0.0, 0.02, 0.2, is_skewed=True),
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
    y = rng.random(rows) < world.positives
    luck = 1 - rng.exponential(size=runs) if world.is_skewed else rng.normal(size=runs)
    if world.is_skewed:  # Only the baseline is steady, or the skews would cancel.
        luck[0] = 0
    scores = (
        (np.array(skills)[:, None] + world.spread * luck)[..., None] * (2 * y - 1)
        + np.sqrt(1 - world.of_method - world.of_run) * rng.normal(size=rows)
        + np.sqrt(world.of_method) * rng.normal(size=(runs[0], 1, rows))
        + np.sqrt(world.of_run) * rng.normal(size=(*runs, rows))
    )
    size = rows * 4 // 5
    tested = np.broadcast_to([rng.permutation(rows)[:size] for _ in range(seeds)], (*runs, size))
    chance = special.expit(np.take_along_axis(scores, tested, -1)).ravel()
    predictions = Predictions.of(y[tested.ravel()], np.stack([1 - chance, chance], axis=1))
    cells = predictions, np.arange(len(chance)) // size, len(skills) * seeds
    values = METRICS[metric].by_cell(*cells).reshape(runs)
    shifts = METRICS[metric].shifts(*cells, tested.ravel()).reshape(*runs, -1)
    found = [
        Score((m,), metric, values[m], effects=RowEffects(shifts[m], 1 / size))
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


def main(repeats: int) -> None:
    sizes = [(100, 2, 1), (100, 3, 1), (100, 10, 1), (2000, 2, 1), (2000, 3, 1), (2000, 10, 1)]
    sizes += [(100, 3, 10), (100, 10, 10), (1000, 5, 10)]
    cases = [
        (metric, name, *size)
        for metric in ("accuracy", "auroc")
        for name in WORLDS
        for size in sizes
    ]
    results = [simulate(*case, repeats, 0.0 if case[1] == "identical" else 0.15) for case in cases]
    keys = pd.DataFrame(cases, columns=["metric", "world", "rows", "seeds", "methods"])
    print(keys.join(pd.DataFrame(results)).round(3).to_string(index=False))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
