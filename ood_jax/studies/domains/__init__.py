"""Domain generalisation on any model and data. See docs/domains.md."""

from ood_jax.studies.domains.config import Config
from ood_jax.studies.domains.experiment import DomainExperiment
from ood_jax.studies.domains.methods import ALGORITHMS
from ood_jax.studies.domains.report import report
from ood_jax.studies.domains.trials import describe, trials
from ood_jax.studies.shared.common import Study

STUDY = Study(
    "domains",
    "Domain generalisation on your data and model.",
    Config,
    trials,
    report,
    describe,
    files=("groups.csv",),
)
"""What `ood-jax domains` runs. `STUDY.run(Config(...), workdir)` does the same in Python."""

__all__ = ["ALGORITHMS", "STUDY", "Config", "DomainExperiment"]
