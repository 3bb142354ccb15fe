"""Metrics of predictions, such as AUROC and the calibration error, in NumPy on the host.

A study measures every environment and group at every evaluation, so a `Metric` measures many
cells of rows in one call. NaN means that it is undefined on a cell, as AUROC is on one class.
A metric also says how its value rests on the rows, from which comparisons get their intervals.
"""

from ood_jax.analysis.metrics.built_in import METRICS
from ood_jax.analysis.metrics.metric import Metric, Predictions
from ood_jax.analysis.metrics.own import own_metric

__all__ = ["METRICS", "Metric", "Predictions", "own_metric"]
