"""One linear probe for each training environment and stage of a frozen network."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from ood_jax.pytree import Node
from ood_jax.studies.shared.blocks import sum_blocks
from ood_jax.sweep import Experiment, repeat
from ood_jax.sweep.experiment import Metrics, Step

OPTIMISERS = ("adam", "sgd")
_EVALUATED_ROWS = 512


class FeatureRows(NamedTuple):
    """The stages' features side by side [N, D], and each row's class and group, [N]."""

    x: Any
    y: Any
    group: Any


class Partition(NamedTuple):
    """The rows of E environments in turn and then those to score, [N]; and their sizes, [E + 1]."""

    order: Array
    sizes: Array


class Environments(Node):
    """Makes a `Partition`.

    Attributes:
        parts: Each row's environment below E, E if it is scored, and more if it is unused, [N].
        sizes: The rows of each, [E + 1].
        at_random: Whether the training rows are dealt anew to environments of the same sizes.
    """

    parts: Any
    sizes: Any
    at_random: Any

    def __call__(self, key: Array, rows: FeatureRows) -> Partition:
        is_dealt = self.at_random & (self.parts < len(self.sizes) - 1)
        noise = jax.random.bits(key, self.parts.shape, jnp.uint32)
        keys = jnp.where(is_dealt, 0, self.parts), noise
        order = jax.lax.sort((*keys, jnp.arange(len(self.parts))), num_keys=2)[-1]
        return Partition(order, jnp.asarray(self.sizes))


Data = tuple[FeatureRows, Partition]
Layers = tuple[Array, Array]  # All stages' weights [D, classes] and biases [stages, classes].


class Probes(NamedTuple):
    """Every leaf but the step has the environments first."""

    layers: Layers
    moments: Any
    step: Array


class ProbeExperiment(Experiment):
    """Descends cross-entropy from zero, on one environment's rows, drawn with replacement.

    The metrics are `correct[E, stages, G]` and `rows[G]`, on the scored rows of each group.

    Attributes:
        updates: How many steps each environment's probes take, [E].
        offset: Subtracted from the features, [D].
        factor: What they are then multiplied by, [D].
    """

    updates: Any
    offset: Any
    factor: Any
    learning_rate: float
    weight_decay: float
    optimiser: str = struct.field(pytree_node=False)
    batch_size: int = struct.field(pytree_node=False)
    widths: tuple[int, ...] = struct.field(pytree_node=False)
    classes: int = struct.field(pytree_node=False)
    groups: int = struct.field(pytree_node=False)

    def init(self, key: Array, data: Data) -> Probes:
        envs = len(self.updates)
        layers = (
            jnp.zeros((envs, sum(self.widths), self.classes)),
            jnp.zeros((envs, len(self.widths), self.classes)),
        )
        return Probes(layers, jax.vmap(self._optimiser().init)(layers), jnp.zeros((), int))

    def advance(self, key: Array, state: Probes, data: Data, start: Step, stop: Step) -> Probes:
        rows, (order, sizes) = data
        starts, sizes = (jnp.cumsum(sizes) - sizes)[:-1, None], sizes[:-1, None]

        def loss(layers: Layers, indices: Array) -> Array:
            logits, y = self._logits(layers, rows, indices), jnp.asarray(rows.y)[indices]
            losses = optax.softmax_cross_entropy_with_integer_labels(
                logits, jnp.broadcast_to(y, logits.shape[:-1])
            )
            return losses.mean(axis=1).sum()  # Stages share no weight, so each trains as if alone.

        def update(layers: Layers, moments: Any, indices: Array, is_training: Array) -> Any:
            changes, moments = self._optimiser().update(
                jax.grad(loss)(layers, indices), moments, layers
            )
            moved = jax.tree.map(lambda a, b: jnp.where(is_training, a + b, a), layers, changes)
            return moved, moments

        def step(key: Array, old: Probes) -> Probes:
            places = starts + jax.random.randint(key, (len(sizes), self.batch_size), 0, sizes)
            new = jax.vmap(update)(old.layers, old.moments, order[places], old.step < self.updates)
            return Probes(new[0], new[1], old.step + 1)

        return repeat(step, key, state, start, stop)

    def evaluate(self, key: Array, state: Probes, data: Data) -> Metrics:
        rows, (order, sizes) = data
        scored = jnp.roll(order, -sizes[:-1].sum())
        is_scored = jnp.arange(len(order)) < sizes[-1]
        groups = jnp.where(is_scored, jnp.asarray(rows.group)[scored], self.groups)

        def count(indices: Array, group: Array) -> Array:
            logits = jax.vmap(self._logits, (0, None, None))(state.layers, rows, indices)
            is_right = logits.argmax(axis=-1) == jnp.asarray(rows.y)[indices]
            zeros = jnp.zeros((*is_right.shape[:2], self.groups), int)
            return zeros.at[..., group].add(is_right.astype(int), mode="drop")

        correct = sum_blocks(count, scored, groups, sizes[-1], _EVALUATED_ROWS, self.groups)
        return {"correct": correct, "rows": jnp.bincount(groups, length=self.groups)}

    def _logits(self, layers: Layers, rows: FeatureRows, indices: Array) -> Array:
        """Of one environment's probes, [stages, len(indices), classes]."""
        x = (jnp.asarray(rows.x)[indices] - self.offset) * self.factor
        bounds = [*itertools.accumulate(self.widths[:-1])]
        stages = zip(jnp.split(x, bounds, axis=1), jnp.split(layers[0], bounds), strict=True)
        return jnp.stack([z @ w for z, w in stages]) + layers[1][:, None]

    def _optimiser(self) -> optax.GradientTransformation:
        rate = self.learning_rate
        rule = optax.adam(rate) if self.optimiser == "adam" else optax.sgd(rate, 0.9, nesterov=True)
        return optax.chain(optax.add_decayed_weights(self.weight_decay), rule)
