"""The batches that a learner's `needs` ask for, besides the sampler's own."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ood_jax.algorithms import Needs
from ood_jax.algorithms.core.needs import CENSUS
from ood_jax.data import Batch, Rows, Sampler, Split
from ood_jax.data.samplers import gather
from ood_jax.data.splits import TRAIN, VALIDATION
from ood_jax.data.supplies import census_of, draw_balanced, draw_unlabelled
from ood_jax.errors import InputError

# The most rows in one pass outside training: for vectors, and for the rest.
_ROWS = 1024, 256
# The most such passes over pooled validation rows, and the most rows per environment of a survey.
_PASSES, _SURVEYED_ROWS = 4, 4096


def training_batch(needs: Needs, sampler: Sampler, key: Array, rows: Rows, split: Split) -> Batch:
    """The sampler's batch, with whatever else the learner reads in a step."""
    batch, more_key = sampler(key, rows, split), jax.random.fold_in(key, 2**16 + 1)
    if (needs & CENSUS and split.grouping is None) or (
        Needs.UNLABELLED in needs and split.unlabelled is None
    ):
        raise InputError("The learner's needs take a GroupingSplitter or a TargetSplitter.")
    if needs & CENSUS:
        batch = batch._replace(census=census_of(split.grouping, sampler.draw(key, split)[0]))
    if Needs.BALANCED in needs and not sampler.whole:
        indices = draw_balanced(more_key, split.grouping, batch.layout)
        batch = batch._replace(balanced=sampler.read(more_key, rows, split, indices))
    if split.unlabelled is not None and Needs.UNLABELLED in needs:
        indices = draw_unlabelled(more_key, split.unlabelled, batch.layout[1])[None]
        if (given := split.unlabelled.x) is not None:
            rows = rows.replace(x=given.astype(rows.x.dtype))
        batch = batch._replace(unlabelled=sampler.read(more_key, rows, split, indices).inputs_of(0))
    return batch


def survey(rows: Rows, split: Split) -> Batch:
    """Distinct training rows of each environment, which are all of them unless it has many."""
    starts = split.starts[TRAIN][split.train_envs, :1]
    sizes = split.counts[TRAIN][split.train_envs].sum(axis=1, keepdims=True)
    ranks, mask = _evenly_spaced(sizes, sizes, min(_SURVEYED_ROWS, len(rows.y)))
    return gather(rows, split, split.order.at[starts + ranks].get(mode="clip"))._replace(mask=mask)


def large_batch(sampler: Sampler, key: Array, rows: Rows, split: Split) -> Batch:
    """A training batch with enough rows to measure batch statistics on."""
    count = max(_ROWS[rows.is_costly] // len(split.train_envs), sampler.rows)
    return (sampler if sampler.whole else dataclasses.replace(sampler, rows=count))(
        key, rows, split
    )


def pooled_validation(rows: Rows, split: Split, halved: bool = False) -> tuple[Batch, Array]:
    """Evenly spaced rows of all that may select, or of half of them; and which they are, [N].

    The batch's first axis only cuts them into passes. Its `group` has their environments, for a
    learner that predicts from sets of rows.
    """
    starts = split.starts[VALIDATION][split.validation_envs, 0]
    sizes = split.counts[VALIDATION][split.validation_envs].sum(axis=1)
    length = min(_ROWS[rows.is_costly], len(rows.y))
    most, total = length * min(_PASSES, -(-len(rows.y) // length)), sizes.sum()
    ranks, mask = _evenly_spaced(total, (total + 1) // 2 if halved else total, most)
    ends = sizes.cumsum()
    places = ranks + (starts - ends + sizes)[jnp.searchsorted(ends[:-1], ranks, "right")]
    # Dealt out in turn, so that each pass has rows of every environment and class.
    places, mask = (values.reshape(length, -1).T for values in (places, mask))
    batch, is_in = _marked(rows, split, places, mask)
    env = jnp.asarray(rows.env)[split.order.at[places].get(mode="clip")]
    return batch._replace(group=env), is_in


def half_of_validation(rows: Rows, split: Split) -> tuple[Batch, Array]:
    """Evenly spaced validation rows of each environment, at most half; and which they are, [N]."""
    starts = split.starts[VALIDATION][split.validation_envs, :1]
    sizes = split.counts[VALIDATION][split.validation_envs].sum(axis=1, keepdims=True)
    ranks, mask = _evenly_spaced(sizes, (sizes + 1) // 2, min(_ROWS[rows.is_costly], len(rows.y)))
    indices = split.order.at[starts + ranks].get(mode="clip")
    if split.is_small is not None:
        mask = _without_small(mask, indices, rows, split.is_small)
    batch, is_fitted = _marked(rows, split, starts + ranks, mask)
    return batch._replace(group=jnp.asarray(rows.group)[indices]), is_fitted


def _evenly_spaced(sizes: Array, wanted: Array, most: int) -> tuple[Array, Array]:
    """Ranks [..., most] among so many rows, and which of them count."""
    counts, steps = jnp.clip(wanted, 1, most), jnp.arange(most)
    return steps * (sizes // counts) + steps * (sizes % counts) // counts, steps < counts


def _marked(rows: Rows, split: Split, places: Array, mask: Any) -> tuple[Batch, Array]:
    indices = split.order.at[places].get(mode="clip")
    is_in = (
        jnp.zeros(len(rows.y), bool)
        .at[jnp.where(mask, indices, len(rows.y))]
        .set(True, mode="drop")
    )
    return gather(rows, split, indices)._replace(mask=mask), is_in


def _without_small(mask: Array, indices: Array, rows: Rows, is_small: Array) -> Array:
    """The mask less the rows of small groups, since a refit weighs all groups alike.

    They stay where their environment or their class would have no row without them.
    """
    env, group, y = (jnp.asarray(array)[indices] for array in (rows.env, rows.group, rows.y))
    is_counted = mask & ~(is_small & ~is_small.all(axis=1, keepdims=True))[env, group]
    y = y if jnp.issubdtype(y.dtype, jnp.integer) else jnp.zeros_like(env)
    has_class = jnp.isin(y, jnp.where(is_counted, y, -1), method="sort")
    return is_counted | (mask & ~has_class)
