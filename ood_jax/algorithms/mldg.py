"""Meta-learning for domain generalisation."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from ood_jax.algorithms.erm import ERM
from ood_jax.algorithms.learner import Metrics, needs_two
from ood_jax.algorithms.models import Params
from ood_jax.algorithms.risks import PreparedBatch, rows_of
from ood_jax.algorithms.search import Choice, LogUniform, SearchSpace
from ood_jax.algorithms.state import LearnerState
from ood_jax.data import Batch


class MLDG(ERM):
    """Adam on sum over pairs (i, j) of [g_i(theta) + beta g_j(theta_i)] / E, to first order.

    theta_i is one step of a fresh Adam on R_i. Each step shuffles the environments, and pairs all
    but the last `n_meta_test` with those in turn. At least one is always left to pair, where
    DomainBed's default trains nothing on two. Li et al., "Learning to Generalize: Meta-Learning for
    Domain Generalization", 2018.
    """

    beta: float = 1.0
    n_meta_test: int = 2

    search_space: ClassVar[SearchSpace] = {
        **ERM.search_space,
        "beta": LogUniform(-1, 1),
        "n_meta_test": Choice((1, 2)),
    }
    _can_pool: ClassVar[bool] = False

    def inapplicable(self, n_envs: int) -> str | None:
        return needs_two(n_envs)

    def direction(
        self, key: Array, state: LearnerState, batch: Batch | PreparedBatch
    ) -> tuple[Params, LearnerState, Metrics]:
        rows = rows_of(batch)
        n_envs = len(rows.x)
        order_key, pass_key = jax.random.split(key)
        order, places = jax.random.permutation(order_key, n_envs), jnp.arange(n_envs - 1)
        n_test = jnp.clip(jnp.asarray(self.n_meta_test, int), 1, n_envs - 1)

        def gradient(key: Array, at: LearnerState, env: Array) -> Params:
            return ERM.direction(self, key, at, jax.tree.map(lambda a: a[env][None], rows))[0]

        def pair(keys: Array, place: Array) -> Params:
            first = gradient(keys[0], state, order[place])
            fresh = state.replace(opt_state=self.optimiser(state.step).init(state.params))
            second = gradient(keys[1], self.update(fresh, first), order[-n_test + place % n_test])
            share = (place < n_envs - n_test) / n_envs
            return jax.tree.map(lambda a, b: share * (a + self.beta * b), first, second)

        pairs = jax.vmap(pair)(jax.random.split(pass_key, (n_envs - 1, 2)), places)
        risks = self.risks(state.params, batch).during(state, pass_key)
        after = state.replace(model_state=risks.model_state)
        return jax.tree.map(lambda g: g.sum(axis=0), pairs), after, {"risks": risks.values}
