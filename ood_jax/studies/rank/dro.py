"""ERM's and DRO's results in a dro workdir's summary, with the groups as environments."""

import math
from typing import Any

import pandas as pd

from ood_jax.errors import InputError
from ood_jax.studies.rank import cells
from ood_jax.studies.rank.config import Config
from ood_jax.studies.rank.tables import WHOLE, Result

# The summary's rows over all groups, and their names as metrics of the whole table.
_OVERALL = {"worst": "worst_group", "all": "pooled"}


def read_results(about: dict[str, Any], summary: pd.DataFrame, config: Config) -> list[Result]:
    """For a workdir without seeds.csv. The worst group's held-out accuracy, or risk, leads."""
    source = about["config"]["data"]
    name = source.replace("\\", "/").split("/")[-1].split(".")[0] if isinstance(source, str) else ""
    results = []
    for row in summary.map(cells.text).to_dict("records"):
        env, metric, seeds = row["group"], row["metric"], int(row["n"])
        if env in _OVERALL:
            env, metric = WHOLE, metric.replace("_", f"_{_OVERALL[env]}_", 1)
        # The summary's deviation has ddof 1, and DomainBed's standard error has ddof 0.
        error = float(row["std"] or "nan") * math.sqrt(seeds - 1) / seeds
        names = name or "data", env, row["method"], ""
        results.append(Result(*names, float(row["mean"]), error, metric=metric))
    main = {"test_worst_group_accuracy": 0, "test_worst_group_risk": 1}
    if results and not config.metrics and not any(result.metric in main for result in results):
        raise InputError(
            "That dro workdir held no rows out. To rank on its training rows, set "
            "--config.metric=train_risk."
        )
    return sorted(results, key=lambda result: main.get(result.metric, 2))
