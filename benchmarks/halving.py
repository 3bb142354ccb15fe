"""Successive halving against the full search: python benchmarks/halving.py FOLDER

The folder holds the public tables that TABLES names. Each row gives both searches' mean test score
with its standard error over seeds, and halving's share of the steps and of the CPU time.
"""

import dataclasses
import pathlib
import sys

from common import use_cpu

TABLES = {
    "heart.csv": {"label": "disease", "env": "hospital", "test_envs": "Hungary"},
    "compas.csv": {
        **{"label": "two_year_recid", "env": "race", "test_envs": "Hispanic"},
        "ignore": "decile_score",
    },
    "weather.csv.gz": {"label": "rain", "env": "period", "test_envs": "p10"},
}
ALGORITHMS = "erm", "vrex"
SEARCH = {"algorithms": ALGORITHMS, "draws": 20, "seeds": 6, "steps": 2000, "batch_size": 32}


def measure(config) -> tuple[dict[str, tuple[float, float, float]], float]:
    """Each algorithm's mean score, its standard error and its steps; and the CPU seconds."""
    from ood_jax.analysis import settings_of
    from ood_jax.studies import domains

    report = domains.STUDY.run(config, progress=False)
    summary = report.data["summary"].query("metric == 'test_accuracy'")
    found = {}
    for setting in settings_of(report.results, ["algorithm"]):
        row = summary[summary.algorithm == setting.key[0]].iloc[0]
        steps = sum(run.steps[-1] for runs in setting.runs for run in runs)
        found[setting.key[0]] = row["mean"], row["std"] / row["n"] ** 0.5, steps
    return found, report.results.effort.cpu_seconds


def main(folder: str) -> None:
    use_cpu()
    from ood_jax.studies import domains

    print(
        "| Table | Method | Full search | Halving | Steps | CPU time |\n|---|---|---|---|---|---|"
    )
    for name, columns in TABLES.items():
        config = domains.Config(data=pathlib.Path(folder, name), **columns, **SEARCH)
        full, full_seconds = measure(config)
        halved, seconds = measure(dataclasses.replace(config, search="halving"))
        for algorithm in ALGORITHMS:
            scores = (
                f"{one[algorithm][0]:.3f} ± {one[algorithm][1]:.3f}" for one in (full, halved)
            )
            shares = halved[algorithm][2] / full[algorithm][2], seconds / full_seconds
            cells = name, algorithm, *scores, *(f"{share:.0%}" for share in shares)
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
