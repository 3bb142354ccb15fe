"""Your own algorithm and model: ood-jax domains --config=examples/own_method.py"""

from typing import ClassVar

import flax.linen as nn

from ood_jax.algorithms import ERM, LogUniform


class WorstGap(ERM):
    """Adam on the mean risk + gap_weight (the worst environment's risk - the best one's)."""

    gap_weight: float = 1.0
    search_space: ClassVar = {**ERM.search_space, "gap_weight": LogUniform(-1, 2)}

    def objective(self, risks):
        # `risks` also has the outputs, features, losses by row, gradients by environment and step.
        return risks.values.mean() + self.gap_weight * (risks.values.max() - risks.values.min())


class Residual(nn.Module):
    """Any Linen module will do. The inputs of its last dense layer are its features."""

    outputs: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.Dense(32)(x)
        hidden = nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.9)(x))
        x = x + nn.Dropout(0.1, deterministic=not train)(nn.Dense(32)(hidden))
        return nn.Dense(self.outputs)(x)


def get_config():
    return {
        "model": Residual,  # Called with the number of outputs that the data needs.
        "algorithms": ("erm", WorstGap),
        "test_envs": "c",
        "seeds": 2,
        "draws": 4,
        "steps": 500,
    }
