"""Rankings of algorithms over tasks. See docs/rank.md.

The study trains nothing, so it has no experiment and no trials. `data` reads the results and ranks
them, the workdir's config.json keeps what it found, and `report` shows that.
"""

from typing import Any

from etils import epath

from ood_jax.analysis import Report, write_report
from ood_jax.errors import InputError
from ood_jax.studies.rank import data, report
from ood_jax.studies.rank.config import Config
from ood_jax.studies.shared.study import Study
from ood_jax.sweep import Results
from ood_jax.sweep.identity import Describer
from ood_jax.sweep.workdir import Workdir


class RankStudy(Study):
    """Its `Results` have no runs, so the options of a sweep have no effect."""

    def run(self, config: Any, workdir: epath.PathLike | None = None, **options: Any) -> Report:
        """Ranks, and writes the report into the workdir."""
        about = self._about(config, workdir)
        made = self.report(Results([], [], {}, about))
        if workdir is not None:
            Workdir(workdir).claim([], [], about)
            write_report(made, workdir)
        return made

    def dry_run(self, config: Any, workdir: epath.PathLike | None = None, **options: Any) -> str:
        """Says what `run` would rank."""
        found = self._about(config, workdir)["data"]
        names = [f"{key.title()}: {', '.join(found[key])}" for key in ("algorithms", "tasks")]
        return "\n".join([*names, *found["notes"]])

    def _about(self, config: Any, workdir: epath.PathLike | None) -> dict[str, Any]:
        about = Describer()(self.about(config))
        if workdir is not None and (last := Workdir(workdir).check(about)) and last.trials:
            raise InputError(
                f"{workdir} holds a sweep, whose report would be lost. Give it as results, and "
                "choose another workdir."
            )
        return about


STUDY = RankStudy(
    "rank",
    "Rankings of algorithms by average, score and task difficulty.",
    Config,
    lambda config: [],
    report.report,
    data.describe,
    files=("ranks.csv", "agreement.csv"),
)
"""What `ood-jax rank` runs. `STUDY.run(Config(...), workdir)` does the same in Python."""

__all__ = ["STUDY", "Config"]
