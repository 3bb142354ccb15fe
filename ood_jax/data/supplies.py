"""What some methods read beside a batch: a census, balanced rows, or rows of the target.

Each has a splitter, which prepares it once for a seed, and a function that draws it for a step.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from ood_jax.data.batch import Census
from ood_jax.data.rows import Rows
from ood_jax.data.splits import TRAIN, VALIDATION, Split


class Grouping(NamedTuple):
    """The training rows by the groups of a `Census`, whose fields these are too.

    Attributes:
        of_row: Each row's group, [N].
        order: The training rows by group, and then the others, [N].
    """

    of_row: Array
    order: Array
    group_sizes: Array
    class_sizes: Array
    floor: Array


class GroupingSplitter(struct.PyTreeNode):
    """A splitter whose splits have a `Grouping`.

    Attributes:
        splitter: It makes the split.
        floor: That of the `Census`.
        classes: How many there are, or 0 for regression. Static.
        has_subgroups: Whether `Rows.group` says more than the class does. Static.
    """

    splitter: Any
    floor: Any
    classes: int = struct.field(pytree_node=False)
    has_subgroups: bool = struct.field(pytree_node=False)

    def __call__(self, key: Array, rows: Rows) -> Split:
        split, classes = self.splitter(key, rows), max(self.classes, 1)
        cells, count = jnp.asarray(rows.env), split.counts.shape[1] * classes
        if self.has_subgroups:
            cells, count = cells * rows.n_groups + rows.group, count * rows.n_groups
        label = jnp.asarray(rows.y) if self.classes else jnp.zeros_like(cells)
        group = cells * classes + label
        is_first = jnp.arange(len(group)) < split.counts[TRAIN].sum()
        trains = jnp.zeros_like(is_first).at[split.order].set(is_first)
        sizes = jnp.zeros(count, int).at[group].add(trains)
        order = jnp.argsort(jnp.where(trains, group, count))
        by_class = sizes.reshape(-1, classes).sum(axis=0)
        return split.replace(grouping=Grouping(group, order, sizes, by_class, self.floor))


class Target(NamedTuple):
    """The first `total` of `rows` are the positions to adapt on: in `x`, or else in the data."""

    rows: Array
    total: Array
    x: Array | None = None


class TargetSplitter(struct.PyTreeNode):
    """A splitter whose splits list the rows to adapt on.

    They are the validation rows that select nothing, because their environment is tested and never
    trained on. So none of them is a test row, and no label has a say in their order. If there are
    inputs `given[M, ...]`, in the form of `Rows.x`, those are adapted on instead.
    """

    splitter: Any
    given: Any = None

    def __call__(self, key: Array, rows: Rows) -> Split:
        split = self.splitter(key, rows)
        if self.given is not None:
            count = len(self.given)
            return split.replace(
                unlabelled=Target(jnp.arange(count), jnp.asarray(count), self.given)
            )
        is_target = jnp.zeros(split.counts.shape, bool).at[VALIDATION].set(True)
        is_target = is_target.at[VALIDATION, split.validation_envs].set(False).ravel()[split.cells]
        places = jnp.flatnonzero(is_target, size=len(is_target))
        return split.replace(unlabelled=Target(split.scored[places], is_target.sum()))


def census_of(grouping: Grouping, indices: Array) -> Census:
    """That of the rows at these positions in the data, [E, N]."""
    sizes = grouping.group_sizes, grouping.class_sizes
    return Census(indices, grouping.of_row[indices], *sizes, len(grouping.order), grouping.floor)


def draw_balanced(key: Array, grouping: Grouping, shape: tuple[int, ...]) -> Array:
    """Positions of training rows, with each group as likely unless it is under the floor."""
    sizes, (group_key, row_key) = grouping.group_sizes, jax.random.split(key)
    chances = sizes / jnp.maximum(sizes, grouping.floor)
    groups = jax.random.choice(group_key, len(sizes), shape, p=chances / chances.sum())
    ranks = jax.random.randint(row_key, shape, 0, sizes[groups])
    return grouping.order[(sizes.cumsum() - sizes)[groups] + ranks]


def draw_unlabelled(key: Array, target: Target, count: int) -> Array:
    """Positions of so many rows to adapt on, with replacement."""
    return target.rows[jax.random.randint(key, (count,), 0, target.total)]
