"""The figures of groups that overlap. The id of a run that has such groups covers this file's code.

The device sums each row into one cell, so these are summed on the host, from a run's outputs.
"""

from typing import NamedTuple

import numpy as np

from ood_jax.analysis.metrics import Metric, Predictions
from ood_jax.data.splits import TRAIN
from ood_jax.studies.domains.experiment import OVERFLOW
from ood_jax.studies.domains.experiment.measures import BY_ENV, BY_GROUP
from ood_jax.studies.domains.experiment.scored import Scored
from ood_jax.studies.shared.predictions import probabilities
from ood_jax.sweep.observers import Values

# Where a record has `total` or `rows` by these groups. With a hash of the memberships in the name,
# no stale run of other groups can stand in.
BY_OVERLAP = "{}_by_groups_{}"


class Overlap(NamedTuple):
    """What the host records of a run, in place of `Measures.recorded`.

    Attributes:
        memberships: Those of the data, [N, M]. Column m and class k make the group m K + k.
        classes: K, or 0 for regression, where each column is one group.
        envs: D.
        metrics: Those besides the main one. None of them compares groups.
        digest: A hash of the memberships.
    """

    memberships: np.ndarray
    classes: int
    envs: int
    metrics: list[Metric]
    digest: str

    @property
    def names(self) -> tuple[str, str]:
        """Those of the totals and of the rows in a record."""
        return BY_OVERLAP.format("total", self.digest), BY_OVERLAP.format("rows", self.digest)

    def recorded(self, values: Values) -> dict[str, np.ndarray]:
        """Totals, rows and each metric by group, [3, D, G], and each metric by environment."""
        scored = Scored.of(values)
        scored = scored.where(np.flatnonzero(scored.part != TRAIN))
        # A row comes once for each of its groups.
        places, columns = np.nonzero(self.memberships[scored.row])
        group = columns * self.classes + scored.labels[places] if self.classes else columns
        shape = 3, self.envs, self.memberships.shape[1] * max(self.classes, 1)
        of_env, size = scored.part * self.envs + scored.env, int(np.prod(shape))
        of_group = of_env[places] * shape[2] + group
        found = {
            name: np.bincount(of_group, weights, size).reshape(shape)
            for name, weights in zip(self.names, (self._scores(scored)[places], None), strict=True)
        }
        if not self.metrics:
            return found
        outputs = probabilities(scored.outputs) if self.classes else scored.outputs[:, 0]
        whole = Predictions.of(scored.labels, outputs)
        levels = (BY_ENV, whole, of_env, shape[:2]), (BY_GROUP, whole.take(places), of_group, shape)
        for metric in self.metrics:
            for key, predictions, cell, cells in levels:
                figures = metric.by_cell(predictions, cell, int(np.prod(cells))).reshape(cells)
                # So that rounding breaks no tie between checkpoints.
                found[key.format(metric.name)] = figures.round(12) if metric.is_share else figures
        return found

    def _scores(self, scored: Scored) -> np.ndarray:
        """Whether each row is right, or its squared error, by the experiment's own rule."""
        outputs = np.asarray(scored.outputs, float)
        if not self.classes:
            return np.fmin((outputs[:, 0] - scored.labels) ** 2, OVERFLOW)
        answers = outputs[:, 0] > 0 if outputs.shape[1] == 1 else outputs.argmax(axis=1)
        return (answers == scored.labels) & ~np.isnan(outputs).any(axis=1)
