"""The chaotic GLS stream learner, among other continual learners. See docs/continual.md."""

from ood_jax.studies.continual.config import LEARNERS, Config
from ood_jax.studies.continual.experiment import ContinualExperiment
from ood_jax.studies.continual.report import report
from ood_jax.studies.continual.trials import describe, trials
from ood_jax.studies.shared.common import Study

STUDY = Study(
    "continual",
    "The chaotic GLS stream learner, among other continual learners.",
    Config,
    trials,
    report,
    describe,
    files=("matrix.csv", "tasks.csv", "comparisons.csv"),
)
"""What `ood-jax continual` runs. `STUDY.run(Config(...), workdir)` does the same in Python."""

__all__ = ["LEARNERS", "STUDY", "Config", "ContinualExperiment"]
