"""A network that takes one gradient step on each batch of a stream."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from ood_jax.algorithms.continual.learner import Samples, Scorer, StreamLearner, as_floats


class Tuned(NamedTuple):
    """The weights, Adam's state, which classes have come, and the buffer with its offers so far."""

    params: Any
    optimiser: optax.OptState
    is_seen: Array
    kept_x: Array
    kept_y: Array
    offered: Array


class FineTuning(StreamLearner):
    """Adam on the cross-entropy among the classes seen so far, or among a sample's own task's.

    With a `buffer`, it keeps a uniform sample of the stream, and each step also trains on as many
    of those as it has new ones. Chaudhry et al., "On Tiny Episodic Memories in Continual Learning",
    2019.

    Attributes:
        model: A Flax module from x[N, ...] to [N, classes], without batch statistics. Static.
        learning_rate: Adam's.
        buffer: How many samples to keep. Static.
    """

    model: Any = struct.field(pytree_node=False)
    learning_rate: float = 1e-3
    buffer: int = struct.field(pytree_node=False, default=0)

    def init(self, key: Array, x: Array) -> Tuned:
        params = self.model.init(key, as_floats(x[:1]))
        inputs = jnp.zeros_like(x, shape=(self.buffer, *x.shape[1:]))
        kept = inputs, jnp.zeros(self.buffer, int)
        is_seen = jnp.zeros(self.classes, bool)
        return Tuned(params, self._adam().init(params), is_seen, *kept, jnp.zeros((), int))

    def update(self, key: Array, state: Tuned, samples: Samples) -> Tuned:
        replay_key, keep_key = jax.random.split(key)
        members = self._members(samples)
        samples = samples._replace(x=jnp.asarray(samples.x), y=members.argmax(axis=1))
        x, y, weights = samples.x, samples.y, samples.weights
        is_seen = state.is_seen | (members > 0).any(axis=0)
        if self.buffer:
            rows = jax.random.randint(replay_key, y.shape, 0, state.offered.clip(1, self.buffer))
            x, y = jnp.concatenate([x, state.kept_x[rows]]), jnp.append(y, state.kept_y[rows])
            weights = jnp.append(weights, weights * (state.offered > 0))
        competes = is_seen
        if samples.heads is not None:
            competes &= jnp.asarray(samples.heads) == jnp.asarray(samples.heads)[y, None]

        def loss(params: Any) -> Array:
            logits = jnp.where(competes, self.model.apply(params, as_floats(x)), -1e30)
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, y)
            return jnp.where(weights > 0, losses, 0).sum() / jnp.maximum(weights.sum(), 1)

        updates, optimiser = self._adam().update(jax.grad(loss)(state.params), state.optimiser)
        # A traced label that is no class makes the weights NaN, as it does the class means.
        poison = jnp.where(jnp.isnan(members).any(), jnp.nan, 0)
        params = optax.apply_updates(state.params, jax.tree.map(lambda u: u + poison, updates))
        state = state._replace(params=params, optimiser=optimiser, is_seen=is_seen)
        return self._keep(keep_key, state, samples) if self.buffer else state

    def begin_task(self, state: Tuned) -> Tuned:
        """Adam starts afresh, as the last task's tiny gradients would make the first steps huge."""
        return state._replace(optimiser=self._adam().init(state.params))

    def scorer(self, state: Tuned) -> Scorer:
        return lambda x: jnp.where(
            state.is_seen, self.model.apply(state.params, as_floats(x)), -jnp.inf
        )

    def _keep(self, key: Array, state: Tuned, samples: Samples) -> Tuned:
        """Reservoir sampling: the n-th new sample takes a random one of n places, if it exists."""
        is_new = (samples.weights > 0) & (samples.epoch == 0)
        numbers = state.offered + jnp.cumsum(is_new)
        drawn = jax.random.randint(key, numbers.shape, 0, numbers)
        places = jnp.where(
            is_new, jnp.where(numbers <= self.buffer, numbers - 1, drawn), self.buffer
        )
        # Of two that take one place, the later stays.
        is_replaced = jnp.triu(places[:, None] == places, 1).any(axis=1)
        places = jnp.where(is_replaced, self.buffer, places)
        return state._replace(
            kept_x=jnp.asarray(state.kept_x).at[places].set(samples.x, mode="drop"),
            kept_y=jnp.asarray(state.kept_y).at[places].set(samples.y, mode="drop"),
            offered=numbers[-1],
        )

    def _adam(self) -> optax.GradientTransformation:
        return optax.adam(self.learning_rate)
