"""The linear unit tests: Słowik (2022), section 3.3.

A run trains a linear model on one of six generated problems. The report selects each method's draw
on validation rows, and tests it with the spurious features shuffled. See docs/linear.md.
"""

from ood_jax.studies.linear import report, trials
from ood_jax.studies.linear.config import ALGORITHMS, Config
from ood_jax.studies.linear.experiment import LinearExperiment
from ood_jax.studies.shared.study import Study

STUDY = Study.from_plan(
    "linear", "The six linear unit tests of invariance.", Config, trials.plan, report.report
)
"""What `ood-jax linear` runs. `STUDY.run(Config(...), workdir)` does the same in Python."""

__all__ = ["ALGORITHMS", "STUDY", "Config", "LinearExperiment"]
