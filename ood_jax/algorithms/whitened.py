"""ERM on whitened inputs."""

import jax.numpy as jnp
from jax import Array

from ood_jax import ops
from ood_jax.algorithms.core.erm import ERM
from ood_jax.algorithms.core.learner import Metrics
from ood_jax.algorithms.core.models import Params
from ood_jax.algorithms.core.risks import PreparedBatch, Risks, risks_at
from ood_jax.algorithms.core.state import LearnerState
from ood_jax.data import Batch

InputMap = tuple[Array, Array]


class WhitenedERM(ERM):
    """`ERM` on (x - mean) @ matrix, from `ops.whitening` of the rows x[E, N, D] given to `init`.

    It undoes any rescaling or rotation of the inputs, so a feature is not passed over for being
    small. `state.extra` holds the mean and the matrix.
    """

    def fit_inputs(self, batch: Batch) -> InputMap:
        """The mean [D] and the matrix [D, K] that map inputs to the model's features."""
        return ops.whitening(batch.x, batch.mask)

    def init(self, key: Array, batch: Batch) -> LearnerState:
        input_map = self.fit_inputs(batch)
        return super().init(key, _map_batch(input_map, batch)).replace(extra=input_map)

    def prepare(self, batch: Batch) -> PreparedBatch:
        prepared = super().prepare(_map_batch(self.fit_inputs(batch), batch))
        return prepared.replace(inputs=self._inputs)

    def risks(self, params: Params, batch: Batch | PreparedBatch) -> Risks:
        """As for `ERM`, but only on a prepared batch, since `params` lack the map."""
        return risks_at(self.model, self.loss, params, batch, self._inputs)

    def step(
        self, key: Array, state: LearnerState, batch: Batch | PreparedBatch
    ) -> tuple[LearnerState, Metrics]:
        if isinstance(batch, Batch):
            batch = PreparedBatch(_map_batch(state.extra, batch), inputs=self._inputs)
        return super().step(key, state, batch)

    def predict(self, state: LearnerState, x: Array) -> Array:
        return super().predict(state, _map_inputs(state.extra, x))

    @property
    def _inputs(self) -> str:
        return type(self).__name__


def _map_inputs(input_map: InputMap, x: Array) -> Array:
    mean, matrix = input_map
    return jnp.matmul(x - mean, matrix, precision="highest")


def _map_batch(input_map: InputMap, batch: Batch) -> Batch:
    return batch._replace(x=_map_inputs(input_map, ops.zero_padding(batch.x, batch.mask)))
