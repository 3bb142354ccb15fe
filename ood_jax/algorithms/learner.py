"""The shape that every method has."""

import abc
import random
from typing import Any, ClassVar, Self

from flax import struct
from jax import Array

from ood_jax.algorithms.models import Model, Params
from ood_jax.algorithms.risks import Loss, PreparedBatch, Risks, prepare, risks_at
from ood_jax.algorithms.risks.autodiff import LOSSES
from ood_jax.algorithms.search import SearchSpace
from ood_jax.data import Batch
from ood_jax.errors import choose

Metrics = dict[str, Array]


class LearnerState(struct.PyTreeNode):
    """Everything that training changes. `extra` is for what one method alone needs."""

    params: Params
    step: Array
    opt_state: Any = None
    extra: Any = None


class Learner(struct.PyTreeNode, abc.ABC):
    """A method with its hyperparameters. Subclasses are frozen pytree dataclasses too.

    Attributes:
        model: Anything with `init(key, x)` and `apply(params, x)`. Static.
        loss: "squared", "logistic" (one logit, targets in [0, 1]), "softmax" (integer targets), or
            a per-example function of (outputs, targets). Static.
        search_space: The distribution of each hyperparameter, in the order they are drawn.
    """

    model: Model = struct.field(pytree_node=False)
    loss: Loss = struct.field(pytree_node=False)

    search_space: ClassVar[SearchSpace] = {}

    def __post_init__(self) -> None:
        if not callable(self.loss):
            object.__setattr__(self, "loss", choose(self.loss, LOSSES, "loss"))

    @abc.abstractmethod
    def init(self, key: Array, batch: Batch) -> LearnerState:
        """The state before the first step. `batch` is a plain one, to fit the inputs on."""

    @abc.abstractmethod
    def step(
        self, key: Array, state: LearnerState, batch: Batch | PreparedBatch
    ) -> tuple[LearnerState, Metrics]:
        """One update. The metrics describe the parameters before it."""

    def predict(self, state: LearnerState, x: Array) -> Array:
        """The model's outputs (logits, when classifying) for x[N, ...]."""
        return self.model.apply(state.params, x)

    def prepare(self, batch: Batch) -> PreparedBatch:
        """For full-batch training: a stand-in for the batch given to `init` that steps faster.

        Call it once, outside the loop. It uses no hyperparameter, so vmapped draws share it.
        """
        return prepare(self.model, self.loss, batch)

    def risks(self, params: Params, batch: Batch | PreparedBatch) -> Risks:
        """The environments' risks and their derivatives at `params`."""
        return risks_at(self.model, self.loss, params, batch)

    def draw(self, index: int) -> Self:
        """The learner with the hyperparameters of search draw `index`; draw 0 is `self`.

        Draw k comes from `random.Random(1000 + k)`, which reproduces the published search.
        """
        if index == 0:
            return self
        generator = random.Random(1000 + index)
        return self.replace(**{name: draw(generator) for name, draw in self.search_space.items()})

    def inapplicable(self, n_envs: int) -> str | None:
        """Why the method cannot be used with this loss on `n_envs` environments, if it cannot."""
        return None
