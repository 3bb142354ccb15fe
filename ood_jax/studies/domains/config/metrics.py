"""The metrics that a config names: built-in ones, and the user's own functions."""

import dataclasses
import re
from collections.abc import Iterable
from typing import Any

from ood_jax.analysis import METRICS, Metric, own_metric
from ood_jax.errors import InputError, choose
from ood_jax.studies.shared.loading import named_object

MAIN = ("accuracy", "mse")
METRICS_HELP = (
    f"More to report: {', '.join(n for n in METRICS if n not in MAIN)}, FILE.py:FUNCTION."
)
_DIRECTED = re.compile(r"(.+:.+):(max|min)")
# With `test_` before them, these are in summary.csv already.
_SUMMARIES = re.compile(r"(pooled|worst_group|balanced|train_weighted|official)_(accuracy|mse)")


def resolve_metrics(given: Iterable[Any], select_by: Any) -> tuple[list[Metric], Metric | None]:
    """Each distinct metric, and the one that selects, which is among them."""
    found: dict[str, Metric] = {}
    sources: dict[str, Any] = {}

    def add(one: Any) -> Metric:
        if isinstance(one, str) and ":" not in one:
            name = choose(one, METRICS | found, "metric")
            return found.setdefault(name, (METRICS | found)[name])
        source, metric = _own(one)
        name = metric.name
        is_taken = METRICS.get(name, metric) is not metric or _SUMMARIES.fullmatch(name)
        if is_taken or sources.setdefault(name, source) != source:
            raise InputError(f"Another metric is called {name}. Give your function another name.")
        if name not in found or found[name].higher_is_better is None:
            found[name] = metric
        elif metric.higher_is_better not in (None, found[name].higher_is_better):
            raise InputError(f"The metric {name} is given with both directions.")
        return found[name]

    for one in given:
        add(one)
    selecting = None if select_by is None else add(select_by)
    if selecting and selecting.higher_is_better is None:
        raise InputError(
            f"To select by {selecting.name}, say which way is better: add :max or :min, as in "
            f"FILE.py:{selecting.name}:max, or set {selecting.name}.higher_is_better to True or "
            "False."
        )
    return list(found.values()), selecting


def _own(given: Any) -> tuple[Any, Metric]:
    """What tells a user's metric from another of its name, and the metric."""
    source, direction = given, None
    if isinstance(given, str):
        if directed := _DIRECTED.fullmatch(given):
            source, direction = directed[1], directed[2] == "max"
        given = named_object(source)
    if not isinstance(given, Metric):
        name = source.rpartition(":")[2] if isinstance(source, str) else None
        given = own_metric(given, name=name)
    if direction is not None:
        given = dataclasses.replace(given, higher_is_better=direction)
    return source, given
