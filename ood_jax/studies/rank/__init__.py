"""Rankings of algorithms over tasks. See docs/rank.md."""

from ood_jax.studies.rank.config import Config
from ood_jax.studies.rank.report import report
from ood_jax.studies.rank.standings import describe
from ood_jax.studies.rank.study import RankStudy

STUDY = RankStudy(
    "rank",
    "Rankings of algorithms by average, score and task difficulty.",
    Config,
    lambda config: [],
    report,
    describe,
    files=("ranks.csv", "agreement.csv"),
)
"""What `ood-jax rank` runs. `STUDY.run(Config(...), workdir)` does the same in Python."""

__all__ = ["STUDY", "Config"]
