"""Domain generalisation on any model and data. See docs/domains.md."""

from ood_jax.studies.domains import report, trials
from ood_jax.studies.domains.config import Config
from ood_jax.studies.domains.experiment import DomainExperiment
from ood_jax.studies.domains.methods import ALGORITHMS
from ood_jax.studies.shared.study import Study

STUDY = Study.from_plan(
    "domains",
    "Domain generalisation on your data and model.",
    Config,
    trials.plan,
    report.report,
    files=("groups.csv",),
)
"""What `ood-jax domains` runs. `STUDY.run(Config(...), workdir)` does the same in Python."""

__all__ = ["ALGORITHMS", "STUDY", "Config", "DomainExperiment"]
