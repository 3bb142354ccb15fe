"""Studies: each joins data, learners, a sweep and a report."""

from ood_jax.studies import domains, dro, linear, vision
from ood_jax.studies.common import Study, StudyConfig

STUDIES = {study.name: study for study in [linear.STUDY, domains.STUDY, dro.STUDY, vision.STUDY]}

__all__ = ["STUDIES", "Study", "StudyConfig", "domains", "dro", "linear", "vision"]
