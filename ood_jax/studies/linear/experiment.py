"""One learner on one linear problem."""

import jax
import jax.numpy as jnp
from jax import Array

from ood_jax import ops
from ood_jax.algorithms import Learner, LearnerState
from ood_jax.algorithms.core.risks.kernels import for_shared_rows
from ood_jax.data import Batch, LinearData
from ood_jax.errors import InputError
from ood_jax.sweep import Experiment, repeat
from ood_jax.sweep.experiment import Metrics, Step


class LinearExperiment(Experiment):
    """Full-batch training on `LinearData`, on the learner's tuned path if it has one.

    The metrics are `validation_error[E]` and `test_error[E]`, and `spurious_share`. An error is the
    share of wrong labels if the targets are integers or the loss is "logistic", and otherwise the
    mean squared error. The share is `|S w|^2 / |w|^2`, where the rows of S are the spurious
    directions and w is the predictor's gradient at the origin: its weights, if it is linear.

    Attributes:
        learner: The method, with its model and hyperparameters.
    """

    learner: Learner

    def init(self, key: Array, data: LinearData) -> LearnerState:
        return self.learner.init(key, data.train)

    def advance(
        self, key: Array, state: LearnerState, data: LinearData, start: Step, stop: Step
    ) -> LearnerState:
        batch = for_shared_rows(self.learner.prepare(data.train))
        return repeat(
            lambda key, old: self.learner.step(key, old, batch)[0], key, state, start, stop
        )

    def evaluate(self, key: Array, state: LearnerState, data: LinearData) -> Metrics:
        dim = data.train.x.shape[-1]

        def score(x: Array) -> Array:
            """The prediction, or the logit of class 1 against class 0: [N]."""
            outputs = self.learner.predict(state, x).reshape(len(x), -1)
            if outputs.shape[1] != (2 if self.learner.loss == "softmax" else 1):
                raise InputError(
                    f"The model gives {outputs.shape[1]} outputs per row. The linear problems need "
                    'one, or two with the "softmax" loss.'
                )
            return outputs[:, 1] - outputs[:, 0] if outputs.shape[1] == 2 else outputs[:, 0]

        def error(batch: Batch) -> Array:
            scores = score(batch.x.reshape(-1, dim)).reshape(batch.y.shape)
            if jnp.issubdtype(batch.y.dtype, jnp.floating) and self.learner.loss != "logistic":
                return ops.masked_mean((scores - batch.y) ** 2, batch.mask)
            threshold = 0.5 if self.learner.loss == "squared" else 0
            wrong = (scores > threshold) != (batch.y > 0.5)
            return ops.masked_mean(wrong.astype(float), batch.mask)

        weights = jax.grad(lambda x: score(x[None])[0])(jnp.zeros(dim))
        spurious = jnp.sum(jnp.sum(data.spurious_basis * weights, axis=1) ** 2)
        total = jnp.sum(weights**2)
        return {
            "validation_error": error(data.validation),
            "test_error": error(data.test),
            "spurious_share": spurious / jnp.where(total == 0, 1, total),
        }
