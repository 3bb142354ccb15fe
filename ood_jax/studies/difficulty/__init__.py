"""Task difficulty, from probes on a frozen ResNet. See docs/difficulty.md."""

from ood_jax.studies.difficulty.config import Config
from ood_jax.studies.difficulty.report import report
from ood_jax.studies.difficulty.trials import describe, trials
from ood_jax.studies.shared.common import Study

STUDY = Study(
    "difficulty",
    "Task difficulty, from probes on a frozen ResNet.",
    Config,
    trials,
    report,
    describe,
    files=("probes.csv", "intervals.csv"),
)
"""What `ood-jax difficulty` runs. `STUDY.run(Config(...), workdir)` does the same in Python."""

__all__ = ["STUDY", "Config"]
