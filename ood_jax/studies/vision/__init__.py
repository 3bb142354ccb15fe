"""Neural Function Modules on four image benchmarks. See docs/vision.md."""

from ood_jax.studies.shared.common import Study
from ood_jax.studies.vision.config import Config
from ood_jax.studies.vision.experiment import VisionExperiment
from ood_jax.studies.vision.models import MODELS
from ood_jax.studies.vision.report import report
from ood_jax.studies.vision.trials import describe, trials

STUDY = Study(
    "vision",
    "Neural Function Modules on four image benchmarks.",
    Config,
    trials,
    report,
    describe,
    files=("baselines.csv",),
)
"""What `ood-jax vision` runs. `STUDY.run(Config(...), workdir)` does the same in Python."""

__all__ = ["MODELS", "STUDY", "Config", "VisionExperiment"]
