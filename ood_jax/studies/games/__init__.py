"""Referential games on trees, graphs and images. See docs/games.md."""

from ood_jax.studies.games.config import Config
from ood_jax.studies.games.experiment import GameExperiment
from ood_jax.studies.games.report import report
from ood_jax.studies.games.trials import describe, trials
from ood_jax.studies.shared.common import Study

STUDY = Study(
    "games", "Referential games on trees, graphs and images.", Config, trials, report, describe
)
"""What `ood-jax games` runs. `STUDY.run(Config(...), workdir)` does the same in Python."""

__all__ = ["STUDY", "Config", "GameExperiment"]
