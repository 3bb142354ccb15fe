"""Our test errors beside the published ones: python benchmarks/published.py WORKDIR ...

published.csv holds the stored results of Aubin et al., "Linear unit-tests for invariance
discovery" (2021), for 50 seeds at the default sizes, averaged over environments.
"""

import math
import pathlib
import sys

import pandas as pd

from ood_jax.analysis.text import to_markdown

PUBLISHED_SEEDS = 50


def compare(row) -> tuple[str, ...]:
    """Regression may differ by 6% or 3 standard errors; classification by 0.02 plus 3 of them."""
    error = math.sqrt(row.std**2 / row.n + row.std_published**2 / PUBLISHED_SEEDS)
    is_regression = row.problem.startswith("example1")
    allowed = max(0.06 * row.mean_published, 3 * error) if is_regression else 0.02 + 3 * error
    gap = row.mean - row.mean_published
    ours, theirs = (
        f"{row.mean:.3f} ± {row.std:.3f}",
        f"{row.mean_published:.3f} ± {row.std_published:.3f}",
    )
    verdict = "" if abs(gap) <= allowed else " MISS"
    return (
        row.problem,
        row.algorithm,
        str(row.n),
        ours,
        theirs,
        f"{gap:+.3f}",
        f"{allowed:.3f}{verdict}",
    )


def main(workdirs: list[str]) -> None:
    published = pd.read_csv(pathlib.Path(__file__).with_name("published.csv"))
    ours = pd.concat(pd.read_csv(pathlib.Path(workdir, "summary.csv")) for workdir in workdirs)
    ours = ours.query("env == 'all' and metric == 'test_error'")
    both = ours.merge(published, on=["problem", "algorithm"], suffixes=("", "_published"))
    columns = ["problem", "algorithm", "seeds", "ours", "published", "gap", "allowed"]
    print(to_markdown(pd.DataFrame(map(compare, both.itertuples()), columns=columns)))


if __name__ == "__main__":
    main(sys.argv[1:])
