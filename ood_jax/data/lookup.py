"""Multiplies one-hot rows by looking up the weights of their categories.

A model always gets a plain array, so any model gains without knowing. `marked_as_one_hot` leaves a
note in the trace of what the array holds, and `looking_up` replaces the products that read the
array. Whatever else reads it gets the array itself, and XLA never builds it if nothing does.
"""

import functools
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from ood_jax.cpu import apart
from ood_jax.ops.fusion import SHARING

# A lookup and its gradient cost a CPU about as much as multiplying three features.
_COST, _FEWEST_CATEGORIES = 3, 5
# Each lookup also takes time to compile. Past this many, only a very wide column is worth it.
_USUAL_LOOKUPS, _VERY_WIDE = 16, 48
_LEAST_SAVING = 9  # In features. The first lookup brings several kernels.


class Wide(NamedTuple):
    """A column of a table with many categories, whose features are `start` up to `stop`."""

    column: int
    start: int
    stop: int


def wide_columns(categories: Sequence[int]) -> tuple[Wide, ...]:
    """The columns to look up, from each column's number of categories, or 0 for a quantity.

    >>> wide_columns([0, 3, 20])
    (Wide(column=2, start=4, stop=24),)
    """
    widest = sorted(range(len(categories)), key=lambda at: -categories[at])[:_USUAL_LOOKUPS]
    stops = accumulate(max(count, 1) for count in categories)
    wide = tuple(
        Wide(column, stop - count, stop)
        for column, (count, stop) in enumerate(zip(categories, stops, strict=True))
        if count >= (_FEWEST_CATEGORIES if column in widest else _VERY_WIDE)
    )
    return wide if sum(one.stop - one.start - _COST for one in wide) >= _LEAST_SAVING else ()


def narrow_features(wide: tuple[Wide, ...], features: int) -> np.ndarray:
    """The positions of the features that belong to no wide column."""
    ends = [0, *(end for one in wide for end in (one.start, one.stop)), features]
    return np.concatenate([*map(np.arange, ends[::2], ends[1::2])])


@jax.jit
def marked_as_one_hot(dense: Array, narrow: Array, positions: Array) -> Array:
    """`dense[..., F]`, with a note for `looking_up`.

    `narrow` has its `narrow_features`, and `positions[..., W]` the feature that is 1 in each wide
    column, or F if none is.
    """
    return dense.copy()  # JAX would pass an unchanged argument around the call.


def looking_up(wide: tuple[Wide, ...], compute: Callable[[], Any]) -> Any:
    """`compute()`, a pytree of arrays, with lookups for its products of marked rows on a CPU."""
    if not wide:
        return compute()
    traced, shapes = jax.make_jaxpr(compute, return_shape=True)()
    notes: dict[Any, list[Any]] = {}
    equations = [_rewritten(equation, notes, wide) for equation in traced.jaxpr.eqns]
    results = core.jaxpr_as_fun(traced.replace(jaxpr=traced.jaxpr.replace(eqns=equations)))()
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _rewritten(equation: Any, notes: dict[Any, list[Any]], wide: tuple[Wide, ...]) -> Any:
    """The equation or its replacement. `notes` learns which further variables are marked rows."""
    params, given = equation.params, equation.invars
    if params.get("name") == "marked_as_one_hot" and len(given) == 3:
        notes[equation.outvars[0]] = given[1:3]
    sides = [at for at, atom in enumerate(given) if isinstance(atom, core.Var) and atom in notes]
    if len(sides) != 1:
        return equation
    side, rows = sides[0], given[sides[0]]
    if equation.primitive is lax.reshape_p and params["dimensions"] is None:
        if equation.outvars[0].aval.shape[-1:] == rows.aval.shape[-1:]:
            notes[equation.outvars[0]] = notes[rows]
    elif equation.primitive is lax.dot_general_p and _is_plain(equation):
        static = wide, side, tuple(params.items())
        types = [atom.aval for atom in (*given, *notes[rows])]
        (call,) = jax.make_jaxpr(functools.partial(_product, *static))(*types).eqns
        inputs = [*given, *notes[rows]]
        return equation.replace(primitive=call.primitive, params=call.params, invars=inputs)
    return equation


def _is_plain(equation: Any) -> bool:
    """Whether it multiplies two matrices of one type."""
    summed, batched = equation.params["dimension_numbers"]
    types = [atom.aval for atom in (*equation.invars, *equation.outvars)]
    is_matrices = all(one.ndim == 2 and one.dtype == types[0].dtype for one in types)
    return is_matrices and len(summed[0]) == 1 and not batched[0]


@functools.partial(jax.jit, static_argnums=(0, 1, 2))  # One operation, to stand for another.
def _product(wide: tuple[Wide, ...], side: int, params: Any, *operands: Array) -> Array:
    """The product of two operands, of which number `side` is the rows that two more describe."""
    options = dict(params)
    summed = [axis for (axis,) in options["dimension_numbers"][0]]
    (count, features), precision = operands[side].shape, options["precision"]

    def usual(left: Array, right: Array, *_: Array) -> Array:
        return lax.dot_general_p.bind(left, right, **options)

    def by_lookup(left: Array, right: Array, narrow: Array, positions: Array) -> Array:
        other = jnp.moveaxis((right, left)[side], summed[1 - side], 0)
        rows = narrow.reshape(count, narrow.shape[-1]), positions.reshape(count, len(wide))
        fixed = {"kept": narrow_features(wide, features), "precision": precision}
        if summed[side]:
            result = _times_weights(*rows, other, **fixed)
        else:
            gradient = functools.partial(_weights_gradient, count=features, **fixed)
            result = (_side_by_side(gradient) if SHARING.value else gradient)(*rows, other)
        return result.T if side else result

    # An accelerator is quicker at the whole product, and its scatter adds in no fixed order.
    return lax.platform_dependent(*operands, cpu=by_lookup, default=usual)


def _times_weights(
    narrow: Array, positions: Array, weights: Array, *, kept: np.ndarray, precision: Any
) -> Array:
    """X W, [N, H]."""
    own = weights.at[kept].get(mode="promise_in_bounds")
    return apart(_plus_rows, jnp.dot(narrow, own, precision=precision), positions, weights)


def _plus_rows(total: Array, positions: Array, weights: Array) -> Array:
    for position in positions.T:
        found = weights.at[position].get(mode="clip", wrap_negative_indices=False)
        total += jnp.where(position[:, None] < len(weights), found, 0)
    return total


def _weights_gradient(
    narrow: Array, positions: Array, slopes: Array, *, kept: np.ndarray, count: int, precision: Any
) -> Array:
    """X' G, [F, H]."""
    product = lax.dot_general(narrow, slopes, (((0,), (0,)), ((), ())), precision=precision)
    total = jnp.zeros((count, slopes.shape[1]), slopes.dtype).at[kept].set(product)

    def add(total: Array, position: Array) -> tuple[Array, None]:
        return total.at[position].add(slopes, mode="drop", wrap_negative_indices=False), None

    # One scatter for all columns would first copy the slopes for each.
    return lax.scan(add, total, positions.T)[0]


def _side_by_side(gradient: Callable[..., Array]) -> Callable[..., Array]:
    """Under `vmap`, runs that share their rows become one wider layer, which XLA copies less."""
    joined = jax.custom_batching.custom_vmap(gradient)

    @joined.def_vmap
    def over_runs(runs: int, is_mapped: list[bool], *given: Array) -> tuple[Array, bool]:
        *rows, slopes = given
        if any(is_mapped[:2]):
            return jax.vmap(gradient, [0 if one else None for one in is_mapped])(*given), True
        total = joined(*rows, slopes.swapaxes(0, 1).reshape(slopes.shape[1], -1))
        return total.reshape(len(total), runs, -1).swapaxes(0, 1), True

    either = jax.custom_jvp(joined)  # A `custom_vmap` cannot be differentiated in reverse.
    either.defjvp(functools.partial(jax.jvp, gradient))
    return either
