"""A study that trains nothing, and keeps what it worked out in its workdir's config.json."""

import dataclasses
from typing import Any

from etils import epath

from ood_jax.analysis import Report, write_report
from ood_jax.errors import InputError
from ood_jax.studies.shared.study import Study
from ood_jax.sweep import Results
from ood_jax.sweep.identity import Describer
from ood_jax.sweep.workdir import Workdir


@dataclasses.dataclass(frozen=True)
class RankStudy(Study):
    """Its `Results` have no runs."""

    def run(
        self,
        config: Any,
        workdir: epath.PathLike | None = None,
        *,
        shard: tuple[int, int] = (0, 1),
        progress: bool = True,
        reuse_stale: bool = False,
    ) -> Report:
        """Ranks, and writes the report into the workdir."""
        about = self._about(config, workdir)
        report = self.report(Results([], [], {}, about))
        if workdir is not None:
            Workdir(workdir).claim([], [], about)
            write_report(report, workdir)
        return report

    def dry_run(
        self,
        config: Any,
        workdir: epath.PathLike | None = None,
        *,
        shard: tuple[int, int] = (0, 1),
        reuse_stale: bool = False,
    ) -> str:
        """Says what `run` would rank."""
        data = self._about(config, workdir)["data"]
        names = [f"{key.title()}: {', '.join(data[key])}" for key in ("algorithms", "tasks")]
        return "\n".join([*names, *data["notes"]])

    def _about(self, config: Any, workdir: epath.PathLike | None) -> dict[str, Any]:
        about = Describer()(self.about(config))
        if workdir is not None and (last := Workdir(workdir).check(about)) and last.trials:
            raise InputError(
                f"{workdir} holds a sweep, whose report would be lost. Give it as results, and "
                "choose another workdir."
            )
        return about
