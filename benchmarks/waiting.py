"""Whole commands with an empty cache: python benchmarks/waiting.py [READMISSION [OTHER_PYTHON]]

READMISSION is the Diabetes 130-US Hospitals table. OTHER_PYTHON is the interpreter of an
environment with another version of ood_jax, which then takes turns with this one.
"""

import statistics
import sys
import tempfile

from common import LAUNCHER, report_cost, report_ratio, timed_python

ROUNDS = 3


def commands(table: str | None) -> dict[str, tuple[list[str], float]]:
    """The flags of each, and the ratio to reach against commit 4c9eef2."""
    fields = {"data": table, "label": "readmitted", "env": "admission_source_id", "seeds": 2}
    fields |= {"test_envs": "id7", "ignore": "patient_nbr", "model": "mlp"}
    fields |= {"algorithms": "erm,erm_pooled,group_dro,irm_v1"}
    flags = [f"--config.{name}={value}" for name, value in fields.items()]
    found = {"the quickstart": (["linear", "--config=quick"], 1.5)}
    if table:
        found["four methods on readmission"] = ["domains", "--config=quick", *flags], 2.5
    return found


def seconds(flags: list[str], python: str = sys.executable) -> float:
    with tempfile.TemporaryDirectory() as folder:
        arguments = *LAUNCHER, *flags, f"--workdir={folder}/runs"
        return timed_python("-P", *arguments, cache=f"{folder}/cache", python=python).seconds


def main(table: str | None = None, other: str | None = None) -> None:
    for name, (flags, target) in commands(table).items():
        if other is None:
            median = statistics.median(seconds(flags) for _ in range(ROUNDS))
            report_cost(f"waiting: {name}", median, "s")
            continue
        theirs, ours = zip(
            *[(seconds(flags, other), seconds(flags)) for _ in range(ROUNDS)], strict=True
        )
        report_ratio(f"waiting: {name}, wall time", theirs, ours, target, "the other version")


if __name__ == "__main__":
    main(*sys.argv[1:])
