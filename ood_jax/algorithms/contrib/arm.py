"""Adaptive risk minimisation."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from ood_jax.algorithms.core import rows
from ood_jax.algorithms.core.companion import (
    Companion,
    WithCompanion,
)
from ood_jax.algorithms.core.erm import ERM
from ood_jax.algorithms.core.models import LearnerState, Params
from ood_jax.algorithms.core.needs import Needs
from ood_jax.data import Batch
from ood_jax.errors import InputError
from ood_jax.ops.masked import own_means


class Context(nn.Module):
    """What a row says of its environment: one channel for an image, and else a value per input."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        if x.ndim != 4:
            return nn.Dense(x.shape[-1], use_bias=False)(nn.relu(nn.Dense(64)(x)))
        for _ in range(2):
            x = nn.relu(nn.Conv(64, (5, 5))(x))
        return nn.Conv(1, (5, 5), use_bias=False)(x)


class ARM(WithCompanion):
    """Adam on R, for a model that reads each row beside the mean `Context` of its environment.

    The context is appended along the last axis, and learns with the model. `predict` takes the mean
    over the rows that it gets, so give it many rows of one environment, in no order of class. Zhang
    et al., "Adaptive Risk Minimization: Learning to Adapt to Domain Shift", 2021.
    """

    compares_environments: ClassVar[bool] = True
    needs = Needs.RAW_INPUTS | Needs.TEST_SETS

    def init(self, key: Array, batch: Batch) -> LearnerState:
        if not jnp.issubdtype(getattr(batch.x, "dtype", int), jnp.floating):
            raise InputError("ARM appends to the inputs, so they must be one array of floats.")
        context = Context().init(jax.random.fold_in(key, 2), batch.x[0])
        state = ERM(self.model, self.loss).init(key, _beside_context(context, batch))
        return state.replace(extra=Companion(context, self.companion_optimiser().init(context)))

    def as_read(self, state: LearnerState, batch: Batch) -> Batch:
        return _beside_context(state.extra.params, batch)

    def predict(self, state: LearnerState, x: Any) -> Array:
        return self.predict_sets(state, x, jnp.zeros(len(x), int))

    def predict_sets(self, state: LearnerState, x: Any, sets: Array) -> Array:
        means = rows.set_means(jnp.asarray(Context().apply(state.extra.params, x)), sets)
        return self.forward(state, jnp.concatenate([x, means], axis=-1)).outputs


def _beside_context(params: Params, batch: Batch) -> Batch:
    x = batch.safe_inputs
    each = jnp.asarray(Context().apply(params, rows.flat(x))).reshape(*x.shape[:-1], -1)
    means = jnp.broadcast_to(own_means(each, batch.mask)[:, None], each.shape)
    return batch._replace(x=jnp.concatenate([x, means], axis=-1))
