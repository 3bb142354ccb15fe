"""The kinds of model that can be applied, each with its way to JSON and back."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ood_jax.studies.domains.experiment import DomainExperiment, FineTuningExperiment
from ood_jax.studies.domains.experiment.baselines import BoostedTrees, Constant, kept_outputs
from ood_jax.studies.domains.trials.fitted import network
from ood_jax.studies.domains.trials.fitted.network import Setting
from ood_jax.sweep.observers import Values


class Kind(NamedTuple):
    """A kind of model.

    Attributes:
        experiments: The classes that train it.
        describe: From such an experiment to JSON.
        restore: From that and the kept arrays to a function. It takes rows as `Dataset.x` has
            them, or a frozen backbone's features; any encoded texts; and how many rows are no
            padding. It gives logits or targets, [N, C].
    """

    experiments: tuple[type, ...]
    describe: Callable[[Any], dict[str, Any]]
    restore: Callable[[Mapping[str, Any], Values, Setting], Callable[..., np.ndarray]]


KINDS = {
    "network": Kind((DomainExperiment, FineTuningExperiment), network.describe, network.Network),
    "baseline": Kind(
        (Constant, BoostedTrees),
        describe=lambda experiment: {},
        restore=lambda spec, arrays, setting: lambda x, text, count: kept_outputs(arrays, x),
    ),
}


def describe(experiment: Any) -> dict[str, Any] | None:
    """The model's JSON, with its `kind`; or None if it cannot be stored without a pickle."""
    for name, kind in KINDS.items():
        if isinstance(experiment, kind.experiments):
            return {"kind": name, **kind.describe(experiment)}
    return None
