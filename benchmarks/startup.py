"""How long --help and each study's smoke config take: python benchmarks/startup.py"""

import statistics
import tempfile

from common import LAUNCHER, report_cost, timed_python

from ood_jax.studies import STUDIES


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        cache = f"{folder}/cache"
        rounds = [timed_python(*LAUNCHER, "--help", cache=cache).seconds for _ in range(5)]
        report_cost("`--help`, wall time", statistics.median(rounds), "s", 1)
        for study in STUDIES:
            command = *LAUNCHER, study, "--config=smoke"
            cold, cached = (
                timed_python(*command, f"--workdir={folder}/{study}{turn}", cache=cache).seconds
                for turn in range(2)
            )
            report_cost(f"{study}: cached smoke run ({cold:.0f} s uncached)", cached, "s", 10)


if __name__ == "__main__":
    main()
