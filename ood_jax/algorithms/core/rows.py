"""A batch's rows along one axis of M = E N, for methods that weigh, pair or group single rows."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ood_jax import ops
from ood_jax.algorithms.core.risks import Risks
from ood_jax.data import Batch
from ood_jax.errors import InputError
from ood_jax.ops.masked import mean_where, present_in, real_rows, seats_of


def flat(values: Array) -> Array:
    """[E, N, ...] -> [M, ...]."""
    return values.reshape(math.prod(values.shape[:2]), *values.shape[2:])


def is_real(batch: Batch) -> Array:
    """False on padding, [M]."""
    return flat(real_rows(batch.y, batch.mask))


def environments(batch: Batch) -> Array:
    """Each row's environment, [M]."""
    return jnp.repeat(jnp.arange(batch.layout[0]), batch.layout[1])


def row_mean(values: Array, batch: Batch) -> Array:
    """The mean over the environments of their rows' mean, of values[M] or [E, N]."""
    return ops.masked_mean(values.reshape(batch.layout), batch.mask).mean()


def pooled_mean(values: Array, batch: Batch) -> Array:
    """The mean over all real rows, of values[M] or [E, N]."""
    return mean_where(values.ravel(), is_real(batch))


def features(risks: Risks) -> Array:
    """z, with zeros on padding, [M, D]."""
    return flat(ops.zero_padding(risks.features, risks.batch.mask))


def labels(batch: Batch) -> Array:
    """Each row's class, and 0 on padding, [M]."""
    y = ops.zero_padding(batch.y, batch.mask).ravel()
    return y if jnp.issubdtype(y.dtype, jnp.signedinteger) else jnp.rint(y).astype(int)


def logits(risks: Risks) -> Array:
    """A logit for each class, [M, K], and zeros on padding."""
    return as_logits(flat(ops.zero_padding(risks.outputs, risks.batch.mask)))


def as_logits(outputs: Array) -> Array:
    """Outputs [M, K] as they are. The logistic loss's, [M] or [M, 1], become (0, f)."""
    outputs = outputs.reshape(len(outputs), -1)
    return outputs if outputs.shape[1] > 1 else jnp.pad(outputs, ((0, 0), (1, 0)))


def as_outputs(offsets: Array, like: Array) -> Array:
    """What to add to outputs `like` [E, N, ...], so as to add offsets[M, K] to the logits."""
    is_logistic = offsets.size != like.size
    return (offsets[:, 1] - offsets[:, 0] if is_logistic else offsets).reshape(like.shape)


def class_count(risks: Risks) -> int:
    """K. The model is traced, and not run."""
    count = jax.eval_shape(lambda params: logits(risks.at(params)), risks.params).shape[1]
    if risks.batch.y.size != math.prod(risks.batch.layout):
        raise InputError("This method needs one class for each row.")
    return count


def losses_of(outputs: Array, risks: Risks) -> Array:
    """The losses [E, N] that other outputs [M, ...] would have on these rows."""
    return risks.losses_for(risks.batch.y, lambda own: outputs.reshape(own.shape))


def own_entries(values: Array, classes: Array) -> Array:
    """values[M, K] at each row's class, [M]."""
    return jnp.take_along_axis(values, classes[:, None], axis=1)[:, 0]


def group_means(values: Array, groups: Array, counted: Array, count: int) -> tuple[Array, Array]:
    """Each group's mean of values[M] over the counted rows, and whether it has any; both [G]."""
    sizes = jnp.zeros(count).at[groups].add(counted)
    totals = jnp.zeros(count).at[groups].add(jnp.where(counted, values, 0))
    return totals / jnp.maximum(sizes, 1), sizes > 0


def balancing(groups: Array, counted: Array, count: int) -> Array:
    """Weights [M] of the counted rows that sum to 1, with as much on each group that has any."""
    sizes = jnp.zeros(count).at[groups].add(counted)
    return counted / jnp.maximum(sizes[groups] * jnp.count_nonzero(sizes), 1)


def own_key(risks: Risks) -> Array:
    """A key of this step for the method itself, which the model's pass does not use."""
    key: Any = risks.key
    return jax.random.fold_in(key, 2**16)


def random_by_row(draw: Any, key: Array, batch: Batch, *shape: int) -> Array:
    """`draw(key, shape)` for each row, [M, *shape]. An empty environment changes no other's."""
    n_envs, n_rows = batch.layout
    seats = seats_of(n_envs, present_in(batch.mask))
    return flat(jax.vmap(lambda seat: draw(jax.random.fold_in(key, seat), (n_rows, *shape)))(seats))


def partners(key: Array, batch: Batch, is_allowed: Array | bool = True) -> Array:
    """For each row, a random real row among those that is_allowed[M, M] marks, or else itself."""
    size = math.prod(batch.layout)
    ranks = jnp.broadcast_to(is_allowed & is_real(batch), (size, size)).cumsum(axis=1)
    wanted = jnp.floor(random_by_row(jax.random.uniform, key, batch) * ranks[:, -1])
    return jnp.where(ranks[:, -1] > 0, (ranks > wanted[:, None]).argmax(axis=1), jnp.arange(size))


def same(values: Array) -> Array:
    """Whether two rows have the same of values[M], [M, M]."""
    return values[:, None] == values


def set_means(values: Array, sets: Array) -> Array:
    """For each row of values[M, ...], the mean over the rows with its number in sets[M]."""
    sets = jnp.unique(sets, return_inverse=True, size=len(sets))[1]
    sizes = jnp.expand_dims(jnp.bincount(sets, length=len(sets))[sets], range(1, values.ndim))
    return jax.ops.segment_sum(values, sets, len(sets))[sets] / sizes


def unit_length(features: Array) -> Array:
    """Each row of features[M, D] over its length. A row of zeros stays, with a finite gradient."""
    return features * jax.lax.rsqrt(jnp.sum(features**2, axis=1, keepdims=True) + 1e-12)


def log_mass(scores: Array, is_counted: Array) -> Array:
    """log sum_j exp scores[i, j] over the counted j, [M]. It is finite even if there are none."""
    return jax.nn.logsumexp(jnp.where(is_counted, scores, -1e30), axis=1)


def contrastive_losses(scores: Array, is_positive: Array, is_negative: Array) -> Array:
    """Each row's mean over its positives j of log sum exp s - s_j, and 0 without any, [M].

    The sum is over its positives and its negatives, and all three arguments are [M, M]. Khosla et
    al., "Supervised Contrastive Learning", 2020.
    """
    terms = log_mass(scores, is_positive | is_negative)[:, None] - scores
    return jax.vmap(mean_where)(terms, is_positive)
