"""L-BFGS on several problems at once, with curvature that one solve hands to the next.

optax.lbfgs calls one problem's function from inside its line search, and in its place calibrated
DRO takes about twice as long. Here every iteration makes one call for all problems, and each then
accepts its trial point or tries another. Nocedal, "Updating Quasi-Newton Matrices with Limited
Storage", 1980.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import ArrayLike

_DECREASE, _CURVATURE = 1e-4, 0.9
_TRIES = 20
# Long memories pay on small models, whose every evaluation reads all the rows.
_MOST_PAIRS, _FEWEST_PAIRS, _NUMBERS_IN_MEMORY = 32, 8, 2**17


class Memory(NamedTuple):
    """The latest steps [..., M, P] and their changes of gradient, newest first; zero if unused."""

    steps: Array
    changes: Array

    @classmethod
    def empty(cls, like: Array) -> Self:
        """For points like [..., P]."""
        *problems, size = like.shape
        pairs = max(min(_MOST_PAIRS, 2 * size, _NUMBERS_IN_MEMORY // size), _FEWEST_PAIRS)
        zeros = jnp.zeros((*problems, pairs, size), like.dtype)
        return cls(zeros, zeros)


class Point(NamedTuple):
    """Parameters [..., P], with their value, their gradient and the function's other result."""

    x: Array
    value: Array
    gradient: Array
    aux: Array


class _Search(NamedTuple):
    point: Point
    memory: Memory
    direction: Array
    length: Array  # Of the next trial step, which is known to lie between `low` and `high`.
    low: Array
    high: Array
    tries: Array
    done: Array


def minimise(
    evaluate: Callable[[Array], Point],
    start: Array,
    memory: Memory,
    tolerance: ArrayLike,
    max_evaluations: ArrayLike,
) -> tuple[Point, Memory]:
    """Descends from start[K, P] until each gradient's norm is within `tolerance`, or is stuck."""

    def advance(carry: tuple[_Search, Array]) -> tuple[_Search, Array]:
        search, count = carry
        trial = evaluate(search.point.x + search.length[:, None] * search.direction)
        new = jax.vmap(_judge, (0, 0, None, None))(search, trial, count == 0, tolerance)
        return jax.vmap(optax.tree.where)(search.done, search, new), count + 1

    # The loop makes the first evaluation too, so that the function is compiled once.
    blank = optax.tree.zeros_like(jax.eval_shape(evaluate, start))._replace(x=start)
    zeros = jnp.zeros(len(start), start.dtype)
    first = _Search(blank, memory, blank.gradient, zeros, zeros, zeros, zeros, zeros > 0)
    last, _ = lax.while_loop(
        lambda carry: ~carry[0].done.all() & (carry[1] <= max_evaluations),
        advance,
        (first, jnp.zeros((), int)),
    )
    return last.point, last.memory


def _judge(search: _Search, trial: Point, is_first: Array, tolerance: ArrayLike) -> _Search:
    """Moves to the trial point if it meets the weak Wolfe conditions, or picks a new length."""
    old, length = search.point, search.length
    before, after = (jnp.sum(point.gradient * search.direction) for point in (old, trial))
    # Near the minimum the values differ by rounding alone, and the slopes still tell.
    noise = 16 * jnp.finfo(old.value.dtype).eps * jnp.abs(old.value)
    descends = trial.value <= old.value + _DECREASE * length * before
    descends |= (trial.value <= old.value + noise) & (after <= (2 * _DECREASE - 1) * before)
    is_last = search.tries >= _TRIES
    accepted = is_first | (descends & ((after >= _CURVATURE * before) | is_last))

    low, high = jnp.where(descends, length, search.low), jnp.where(descends, search.high, length)
    secant = jnp.where((low == 0) & (after > 0), before / (before - after), 0.5)
    between = low + jnp.clip(jnp.nan_to_num(secant), 0.1, 0.5) * (high - low)
    length = jnp.where(jnp.isinf(high), 4 * length, between)
    retry = search._replace(length=length, low=low, high=high, tries=search.tries + 1)

    step, change = trial.x - old.x, trial.gradient - old.gradient
    is_curved = jnp.sum(step * change) > 1e-6 * jnp.linalg.norm(step) * jnp.linalg.norm(change)
    steps, changes = search.memory
    longer = Memory(jnp.vstack([step, steps[:-1]]), jnp.vstack([change, changes[:-1]]))
    memory = optax.tree.where(is_curved & ~is_first, longer, search.memory)
    # A failed search forgets the curvature and starts over. A second failure ends the descent.
    memory = jax.tree.map(lambda pairs: jnp.where(accepted, pairs, 0), memory)
    point = optax.tree.where(accepted, trial, old)
    is_stuck = ~accepted & ~search.memory.steps.any()
    done = is_stuck | ~(jnp.linalg.norm(point.gradient) > tolerance)
    zero = jnp.zeros_like(length)
    direction = _direction(point.gradient, memory)
    fresh = _Search(point, memory, direction, zero + 1, zero, zero + jnp.inf, zero, done)
    return optax.tree.where(accepted | is_last, fresh, retry)


def _direction(gradient: Array, memory: Memory) -> Array:
    """Minus the gradient times the estimate of the inverse Hessian, by the two-loop recursion."""
    products = jnp.sum(memory.steps * memory.changes, axis=1)
    pairs = *memory, jnp.where(products > 0, 1 / products, 0)

    def strip(vector: Array, pair: tuple[Array, ...]) -> tuple[Array, Array]:
        step, change, inverse = pair
        share = inverse * jnp.sum(step * vector)
        return vector - share * change, share

    def restore(vector: Array, pair: tuple[Array, ...]) -> tuple[Array, None]:
        step, change, inverse, share = pair
        return vector + (share - inverse * jnp.sum(change * vector)) * step, None

    vector, shares = lax.scan(strip, -gradient, pairs)
    cautious = 1 / jnp.maximum(jnp.linalg.norm(gradient), 1)
    scale = jnp.where(products[0] > 0, products[0] / jnp.sum(memory.changes[0] ** 2), cautious)
    return lax.scan(restore, scale * vector, (*pairs, shares), reverse=True)[0]
