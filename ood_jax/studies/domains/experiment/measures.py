"""The config's metrics, on the rows that a run scored. A run's id covers this file's code."""

from typing import NamedTuple

import numpy as np

from ood_jax.analysis.metrics import Metric, Predictions
from ood_jax.data.clusters import count_clusters
from ood_jax.data.splits import TEST, TRAIN
from ood_jax.studies.domains.experiment.scored import Scored
from ood_jax.studies.shared.predictions import probabilities
from ood_jax.sweep.observers import Values

# Where a record has a metric, and a model's file has its `Metric.shifts`.
BY_ENV, BY_GROUP, SHIFTS = "{}_by_env", "{}_by_group", "shifts/"
CLUSTERS = "test_clusters"  # In a model's file, how many each tested environment has.


class Measures(NamedTuple):
    """What the host works out from a run's outputs.

    Attributes:
        main: Accuracy or mean squared error, which the experiment records itself.
        metrics: The others.
        is_small: The groups that are too small to be compared with others, [D, G].
        cluster: That of each row of the data, [N]; or None if the rows are independent.
    """

    main: Metric
    metrics: list[Metric]
    is_small: np.ndarray
    cluster: np.ndarray | None = None

    def recorded(self, values: Values) -> dict[str, np.ndarray]:
        """Each metric by part and environment, [3, D], and by group too, [3, D, G]."""
        if not self.metrics:
            return {}
        scored = Scored.of(values)
        return self.of(scored.where(np.flatnonzero(scored.part != TRAIN)))

    def of(self, scored: Scored) -> dict[str, np.ndarray]:
        """`recorded`, from the rows. NaN stands for no rows, or for a metric that is undefined."""
        predictions, (envs, groups) = self._predictions(scored), self.is_small.shape
        cell, found = scored.part * envs + scored.env, {}
        for metric in self.metrics:
            levels: list[tuple[str, np.ndarray, tuple[int, ...]]] = [(BY_ENV, cell, (3, envs))]
            if not metric.compares_groups:
                levels.append((BY_GROUP, cell * groups + scored.group, (3, envs, groups)))
            for key, index, shape in levels:
                values = metric.by_cell(predictions, index, int(np.prod(shape))).reshape(shape)
                # So that rounding breaks no tie between checkpoints.
                found[key.format(metric.name)] = values.round(12) if metric.is_share else values
        return found

    def shifts(self, values: Values) -> dict[str, np.ndarray]:
        """For a model's file: each metric's shifts [tested environments in order, blocks].

        With these, a report compares methods without their rows or the user's code.
        """
        scored = Scored.of(values)
        if not len((tested := scored.where(np.flatnonzero(scored.part == TEST))).row):
            return {}
        is_tested = np.bincount(tested.env) > 0
        cells = (np.cumsum(is_tested) - 1)[tested.env], int(is_tested.sum())
        predictions = self._predictions(tested)
        units = tested.row if self.cluster is None else self.cluster[tested.row]
        counts = {} if self.cluster is None else {CLUSTERS: count_clusters(units, *cells)}
        return counts | {
            SHIFTS + metric.name: metric.shifts(predictions, *cells, units)
            for metric in (self.main, *self.metrics)
        }

    def _predictions(self, scored: Scored) -> Predictions:
        is_regression = self.main.task == "regression"
        values = scored.outputs[:, 0] if is_regression else probabilities(scored.outputs)
        groups = np.where(self.is_small[scored.env, scored.group], -1, scored.group)
        return Predictions.of(scored.labels, values, groups)
