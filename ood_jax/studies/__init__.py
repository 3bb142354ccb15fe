"""Studies: each joins data, learners, a sweep and a report."""

from ood_jax.studies import continual, difficulty, domains, dro, games, linear, rank, vision
from ood_jax.studies.shared.config import StudyConfig, SweepConfig
from ood_jax.studies.shared.study import Plan, Study

STUDIES: dict[str, Study] = {
    study.STUDY.name: study.STUDY
    for study in (linear, domains, dro, vision, games, continual, difficulty, rank)
}
"""Each study, by its name on the command line."""

__all__ = [
    "STUDIES",
    "Plan",
    "Study",
    "StudyConfig",
    "SweepConfig",
    "continual",
    "difficulty",
    "domains",
    "dro",
    "games",
    "linear",
    "rank",
    "vision",
]
