"""Task difficulty, from probes on a frozen ResNet.

A run trains a linear probe for each training environment and each stage of the network. The more
the probes disagree on held-out rows, the harder the task is. See docs/difficulty.md.
"""

from ood_jax.studies.difficulty import report, trials
from ood_jax.studies.difficulty.config import Config
from ood_jax.studies.shared.study import Study

STUDY = Study.from_plan(
    "difficulty",
    "Task difficulty, from probes on a frozen ResNet.",
    Config,
    trials.plan,
    report.report,
    files=("probes.csv", "intervals.csv"),
)
"""What `ood-jax difficulty` runs. `STUDY.run(Config(...), workdir)` does the same in Python."""

__all__ = ["STUDY", "Config"]
