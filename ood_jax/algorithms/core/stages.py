"""Training in stages, whose lengths are traced and so may differ between vmapped runs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from ood_jax.algorithms.core.erm import ERM, is_first
from ood_jax.algorithms.core.learner import Metrics
from ood_jax.algorithms.core.models import LearnerState
from ood_jax.algorithms.core.risks import PreparedBatch, Risks
from ood_jax.algorithms.core.stateful import as_stateful
from ood_jax.data import Batch


def when(condition: Array, change: Callable[[Any], Any], values: Any) -> Any:
    """`change(values)` if the condition holds, and otherwise the values.

    Under `vmap`, `lax.cond` would always do the work. This skips it unless some run needs it.
    """

    def changed() -> Any:
        return optax.tree.where(condition, change(values), values)

    return jax.lax.cond(_in_any_run(condition), changed, lambda: values)


@jax.custom_batching.custom_vmap
def _in_any_run(condition: Array) -> Array:
    return condition


_in_any_run.def_vmap(lambda size, is_batched, each: (_in_any_run(each.any(axis=0)), False))


class Relearning(ERM):
    """A first model for `first_steps`, and then a fresh one, whose objective may consult the first.

    `state.extra` starts with the parameters and the state of the model that is not in training.
    """

    if TYPE_CHECKING:  # Each subclass has this field, with a default and a place of its own.
        first_steps: int = 0

    schedule: ClassVar[tuple[str, ...]] = ("first_steps",)
    _can_pool: ClassVar[bool] = False

    @property
    def warm_up(self) -> int:
        return self.first_steps

    def first_extra(self, key: Array, state: LearnerState, batch: Batch) -> Any:
        return as_stateful(self.model).init(key, batch.inputs_of(0))

    def rebased(self, state: LearnerState) -> LearnerState:
        return state.replace(extra=(state.params, state.model_state, *state.extra[2:]))

    def restarts(self) -> tuple[ArrayLike, ...]:
        return (self.first_steps,)

    def step(
        self, key: Array, state: LearnerState, batch: Batch | PreparedBatch
    ) -> tuple[LearnerState, Metrics]:
        (params, model_state, *more), ours = state.extra, (state.params, state.model_state)
        swapped = state.replace(params=params, model_state=model_state, extra=(*ours, *more))
        state = optax.tree.where(is_first(state.step, self.first_steps), swapped, state)
        return super().step(key, state, batch)

    def first_risks(self, risks: Risks) -> Risks:
        """Those of the first model on the same rows, once it is frozen."""
        params, model_state, *_ = risks.extra
        frozen = LearnerState(params, jnp.asarray(risks.step), model_state=model_state)
        return self.risks(params, risks.batch).during(frozen, None)
