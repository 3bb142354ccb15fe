"""Neural Function Modules on four image benchmarks.

A run trains one network, with or without NFM, on one variant of a task whose test images combine
things in ways that training never showed. See docs/vision.md.
"""

from ood_jax.studies.shared.study import Study
from ood_jax.studies.vision import report, trials
from ood_jax.studies.vision.config import MODELS, Config
from ood_jax.studies.vision.experiment import VisionExperiment
from ood_jax.studies.vision.report.models import chosen_runs, load_model

STUDY = Study.from_plan(
    "vision",
    "Neural Function Modules on four image benchmarks.",
    Config,
    trials.plan,
    report.report,
    files=("baselines.csv", "differences.csv"),
    chosen=chosen_runs,
)
"""What `ood-jax vision` runs. `STUDY.run(Config(...), workdir)` does the same in Python."""

__all__ = ["MODELS", "STUDY", "Config", "VisionExperiment", "load_model"]
