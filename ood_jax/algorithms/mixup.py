"""Mixup between environments."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from ood_jax import ops
from ood_jax.algorithms.erm import ERM
from ood_jax.algorithms.learner import Metrics
from ood_jax.algorithms.models import Params
from ood_jax.algorithms.risks import PreparedBatch, rows_of
from ood_jax.algorithms.search import LogUniform, SearchSpace
from ood_jax.algorithms.state import LearnerState
from ood_jax.data import Batch
from ood_jax.ops.invariance import row_losses
from ood_jax.ops.masked import real_rows


class Mixup(ERM):
    """Adam on mean_e [c loss(f, y) + (1 - c) loss(f, y')], for f = f(c x + (1 - c) x').

    The environments form a random cycle. Each draws one c from Beta(alpha, alpha), and takes its
    (x', y') from the next, which is itself if there is only one. Zhang et al., "mixup: Beyond
    Empirical Risk Minimization", 2018, between environments as in DomainBed.
    """

    alpha: float = 0.2

    search_space: ClassVar[SearchSpace] = {**ERM.search_space, "alpha": LogUniform(-1, 1)}
    _can_pool: ClassVar[bool] = False

    def direction(
        self, key: Array, state: LearnerState, batch: Batch | PreparedBatch
    ) -> tuple[Params, LearnerState, Metrics]:
        rows = rows_of(batch)
        partner_key, share_key, pass_key = jax.random.split(key, 3)
        partners = _partners(partner_key, rows)
        shares = jax.random.beta(share_key, self.alpha, self.alpha, (len(rows.x),))
        by_row = jnp.expand_dims(shares, range(1, rows.x.ndim))
        mixed = rows._replace(x=by_row * rows.x + (1 - by_row) * rows.x[partners])

        def objective(params: Params) -> tuple[Array, tuple[LearnerState, Array]]:
            risks = self.risks(params, mixed).during(state, pass_key)
            others = row_losses(risks.loss_fn, risks.outputs, rows.y[partners], rows.mask)
            values = shares * risks.values + (1 - shares) * ops.masked_mean(others, rows.mask)
            return values.mean(), (state.replace(model_state=risks.model_state), values)

        (value, (after, risks)), gradient = jax.value_and_grad(objective, has_aux=True)(
            state.params
        )
        return gradient, after, {"objective": value, "risks": risks}


def _partners(key: Array, rows: Batch) -> tuple[Array, Array]:
    """For each row, a real row of the next environment: its environment [E, 1] and place [E, N]."""
    cycle_key, shift_key = jax.random.split(key)
    cycle = jax.random.permutation(cycle_key, len(rows.x))
    following = jnp.zeros_like(cycle).at[cycle].set(jnp.roll(cycle, -1))[:, None]
    is_real = real_rows(rows.x, rows.mask)
    counts = is_real.sum(axis=1)[following]
    ranks = (
        is_real.cumsum(axis=1) + jax.random.randint(shift_key, counts.shape, 0, counts)
    ) % counts
    if rows.mask is None:
        return following, ranks
    return following, jnp.argsort(~is_real, axis=1)[following, ranks]
