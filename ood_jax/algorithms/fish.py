"""Gradient matching by a first-order inner loop."""

from typing import ClassVar

import jax
from jax import Array

from ood_jax.algorithms.core.erm import ERM, select
from ood_jax.algorithms.core.learner import Metrics
from ood_jax.algorithms.core.risks import PreparedBatch, rows_of
from ood_jax.algorithms.core.search import Choice, SearchSpace
from ood_jax.algorithms.core.state import LearnerState
from ood_jax.data import Batch
from ood_jax.ops.masked import fill_absent


class Fish(ERM):
    """theta += meta_lr (theta' - theta), where theta' takes an Adam step on each R_e in turn.

    The inner Adam keeps its moments between steps. Shi et al., "Gradient Matching for Domain
    Generalization", 2022, as in DomainBed.
    """

    meta_lr: float = 0.5

    search_space: ClassVar[SearchSpace] = {**ERM.search_space, "meta_lr": Choice((0.05, 0.1, 0.5))}
    compares_environments: ClassVar[bool] = True
    _can_pool: ClassVar[bool] = False

    def step(
        self, key: Array, state: LearnerState, batch: Batch | PreparedBatch
    ) -> tuple[LearnerState, Metrics]:
        def visit(
            inner: LearnerState, turn: tuple[Array, Batch, Array | None]
        ) -> tuple[LearnerState, Array]:
            key, environment, has_rows = turn
            alone = jax.tree.map(lambda leaf: leaf[None], environment)
            gradient, after, metrics = self.direction(key, inner, alone)
            after = self.update(after, gradient)
            return after if has_rows is None else select(has_rows, after, inner), metrics["risks"][
                0
            ]

        rows, whole = rows_of(batch), self.risks(state.params, batch).during(state, key)
        whole.require_labels()
        turns = jax.random.split(key, len(rows.x)), rows, whole.present
        inner, risks = jax.lax.scan(visit, state, turns)
        risks = fill_absent(risks, whole.present)
        params = jax.tree.map(lambda a, b: a + self.meta_lr * (b - a), state.params, inner.params)
        return inner.replace(params=params, step=state.step + 1), {"risks": risks}
