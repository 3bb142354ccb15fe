"""What a learner carries from step to step."""

from typing import Any

from flax import struct
from jax import Array

from ood_jax.algorithms.core.models import Params


class LearnerState(struct.PyTreeNode):
    """Everything that training changes.

    Attributes:
        params: The model's parameters.
        step: How many updates have been made.
        opt_state: The optimiser's moments.
        extra: What one method alone needs.
        model_state: The model's batch statistics and the like, if it has any.
    """

    params: Params
    step: Array
    opt_state: Any = None
    extra: Any = None
    model_state: Any = None
