"""Reading a million rows into a `Dataset`: python benchmarks/tables.py adult.csv"""

import pathlib
import statistics
import sys
import tempfile

import numpy as np
import pandas as pd
from common import report_cost, timed_python

ROWS = 1_000_000
# A new process for each reading, so that its peak memory is its own.
READ = """
import sys, time, pandas
from ood_jax.studies.shared.sources import Columns, read_source
began = time.perf_counter()
read_source(sys.argv[1], Columns(label="income", env=("race",)), image_size=8)
print(time.perf_counter() - began)
"""


def write_tables(adult: str, folder: pathlib.Path) -> dict[str, pathlib.Path]:
    rng = np.random.default_rng(0)
    measured = pd.DataFrame(rng.normal(size=(ROWS, 10)).round(6)).add_prefix("x")
    measured["user"] = [f"u{row}" for row in range(ROWS)]
    measured["time"] = pd.to_datetime(rng.integers(16 * 10**8, 17 * 10**8, ROWS), unit="s")
    measured["race"], measured["income"] = rng.choice([*"abc"], ROWS), rng.integers(0, 2, ROWS)
    paths = {name: folder / name for name in ("adult.csv", "measured.csv", "measured.parquet")}
    pd.read_csv(adult).sample(ROWS, replace=True, random_state=0).to_csv(
        paths["adult.csv"], index=False
    )
    measured.to_csv(paths["measured.csv"], index=False)
    measured.to_parquet(paths["measured.parquet"])
    return paths


def main(adult: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, path in write_tables(adult, pathlib.Path(folder)).items():
            rounds = [timed_python("-c", READ, str(path), cache=folder) for _ in range(3)]
            seconds = statistics.median(float(done.lines[-1]) for done in rounds)
            report_cost(f"tables: a million rows of {name}, wall time", seconds, "s")
            report_cost(f"tables: {name}, peak memory", rounds[0].gigabytes, "GB")


if __name__ == "__main__":
    main(*sys.argv[1:])
