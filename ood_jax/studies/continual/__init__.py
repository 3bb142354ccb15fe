"""The chaotic GLS stream learner, among other continual learners.

Labelled rows are dealt into a sequence of tasks. A run shows one learner each task in turn, and
tests it on every task after each. See docs/continual.md.
"""

from ood_jax.studies.continual import report, trials
from ood_jax.studies.continual.config import LEARNERS, Config
from ood_jax.studies.continual.experiment import ContinualExperiment
from ood_jax.studies.shared.study import Study

STUDY = Study.from_plan(
    "continual",
    "The chaotic GLS stream learner, among other continual learners.",
    Config,
    trials.plan,
    report.report,
    files=("matrix.csv", "tasks.csv", "comparisons.csv"),
)
"""What `ood-jax continual` runs. `STUDY.run(Config(...), workdir)` does the same in Python."""

__all__ = ["LEARNERS", "STUDY", "Config", "ContinualExperiment"]
