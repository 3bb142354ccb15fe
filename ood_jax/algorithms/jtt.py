"""Just train twice."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ood_jax.algorithms.core.erm import ERM, is_first, select
from ood_jax.algorithms.core.learner import Metrics
from ood_jax.algorithms.core.risks import PreparedBatch, Risks
from ood_jax.algorithms.core.search import Floor, LogUniform, SearchSpace, Uniform
from ood_jax.algorithms.core.state import LearnerState
from ood_jax.algorithms.core.stateful import as_stateful
from ood_jax.data import Batch
from ood_jax.ops.masked import mean_where, real_rows


class JTT(ERM):
    """ERM on all rows for `first_steps`, then a fresh model on sum w loss / sum w.

    w is 1 + `upweight` on the rows that the first model gets wrong, and 1 on the others. With any
    loss but "softmax" and "logistic", wrong means a loss above the batch's mean. `state.extra` is
    the model that is not in training. Liu et al., "Just Train Twice: Improving Group Robustness
    without Training Group Information", 2021.
    """

    upweight: float = 10.0
    first_steps: int = 2500

    search_space: ClassVar[SearchSpace] = {
        **ERM.search_space,
        "upweight": LogUniform(0, 2.5),
        "first_steps": Floor(Uniform(1000, 4000)),
    }
    schedule: ClassVar[tuple[str, ...]] = ("first_steps",)
    _can_pool: ClassVar[bool] = False

    @property
    def warm_up(self) -> int:
        return self.first_steps

    def first_extra(self, key: Array, state: LearnerState, batch: Batch) -> Any:
        return as_stateful(self.model).init(key, batch.x[0])

    def restarts(self) -> tuple[ArrayLike, ...]:
        return (self.first_steps,)

    def step(
        self, key: Array, state: LearnerState, batch: Batch | PreparedBatch
    ) -> tuple[LearnerState, Metrics]:
        (params, model_state), ours = state.extra, (state.params, state.model_state)
        swapped = state.replace(params=params, model_state=model_state, extra=ours)
        return super().step(
            key, select(is_first(state.step, self.first_steps), swapped, state), batch
        )

    def objective(self, risks: Risks) -> Array:
        params, model_state = risks.extra
        frozen = LearnerState(params, jnp.asarray(risks.step), model_state=model_state)
        is_wrong = self._is_wrong(self.risks(params, risks.batch).during(frozen, None))
        boost = jnp.where(frozen.step >= self.first_steps, self.upweight, 0)
        weights = real_rows(risks.losses, risks.batch.mask) * (1 + boost * is_wrong)
        return jnp.average(risks.losses, weights=jax.lax.stop_gradient(weights))

    def _is_wrong(self, first: Risks) -> Array:
        y, losses = first.batch.y, first.losses
        if self.loss == "softmax":
            wrong = first.outputs.argmax(axis=-1) != y
        elif self.loss == "logistic":
            wrong = (first.outputs > 0) != (y.reshape(first.outputs.shape) > 0.5)
        else:
            wrong = losses > mean_where(losses, real_rows(losses, first.batch.mask))
        return wrong.reshape(*losses.shape, -1).any(axis=-1)
