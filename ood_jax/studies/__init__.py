"""Studies: each joins data, learners, a sweep and a report."""

from ood_jax.studies import continual, difficulty, domains, dro, games, linear, rank, vision
from ood_jax.studies.shared.common import Study, StudyConfig

STUDIES: dict[str, Study] = {
    study.STUDY.name: study.STUDY
    for study in (linear, domains, dro, vision, games, continual, difficulty, rank)
}
"""Each study, by its name on the command line."""

__all__ = [
    "STUDIES",
    "Study",
    "StudyConfig",
    "continual",
    "difficulty",
    "domains",
    "dro",
    "games",
    "linear",
    "rank",
    "vision",
]
