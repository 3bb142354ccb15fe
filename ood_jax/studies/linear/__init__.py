"""The linear unit tests: Słowik (2022), section 3.3. See docs/linear.md."""

from ood_jax.studies.linear.config import ALGORITHMS, Config
from ood_jax.studies.linear.experiment import LinearExperiment, trials
from ood_jax.studies.linear.report import report
from ood_jax.studies.shared.study import Study

STUDY = Study("linear", "The six linear unit tests of invariance.", Config, trials, report)
"""What `ood-jax linear` runs. `STUDY.run(Config(...), workdir)` does the same in Python."""

__all__ = ["ALGORITHMS", "STUDY", "Config", "LinearExperiment"]
