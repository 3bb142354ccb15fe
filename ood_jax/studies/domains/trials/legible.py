"""An evaluation in the names of the data, for TensorBoard."""

import numpy as np

from ood_jax.analysis.groups import from_totals
from ood_jax.studies.domains.experiment.measures import BY_ENV
from ood_jax.studies.domains.trials.about import About
from ood_jax.sweep import Evaluation


def legible(about: About, evaluation: Evaluation) -> Evaluation:
    """With a metric such as `validation_accuracy/ENVIRONMENT` for each part and environment."""
    labels, metrics, envs = evaluation.labels, evaluation.metrics, about.environments
    scores = from_totals(metrics["total"], metrics["rows"], 1).pooled
    parts = zip(("train", "validation", "test"), scores, strict=True)
    by_env = {f"{part}_{about.unit}": values for part, values in parts}
    for name in about.metrics:
        _, by_env[f"validation_{name}"], by_env[f"test_{name}"] = metrics[BY_ENV.format(name)]
    by_env["risk"] = metrics.get("risks", np.full(len(envs), np.nan))
    named = {name: value for name, value in metrics.items() if not value.ndim}
    for name, values in by_env.items():
        named |= {f"{name}/{env}": value for env, value in zip(envs, values, strict=True)}
    held_out = "+".join(envs[env] for env in labels["held_out"]) or "none"
    return evaluation._replace(
        labels={"algorithm": labels["algorithm"], "held_out": held_out, "draw": labels["draw"]},
        metrics=named,
    )
