"""Multiplies one-hot rows by looking up the weights of their categories.

A model always gets a plain array, so any model gains without knowing. `marked_as_one_hot` leaves a
note in the trace of what the array holds, and `looking_up` replaces the products that read the
array. Whatever else reads it gets the array itself, and XLA never builds it if nothing does.
"""

import functools
from collections.abc import Callable, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from ood_jax.cpu import apart

# A lookup and its gradient cost a CPU about as much as multiplying so many features.
_FEWEST_CATEGORIES = 12
# Each lookup also has kernels to compile. Past this many, only a very wide column is worth them.
_USUAL_LOOKUPS, _VERY_WIDE = 8, 48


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
    return tuple(
        Wide(column, stop - count, stop)
        for column, (count, stop) in enumerate(zip(categories, stops, strict=True))
        if count >= (_FEWEST_CATEGORIES if column in widest else _VERY_WIDE)
    )


def narrow_features(wide: tuple[Wide, ...], features: int) -> np.ndarray:
    """The positions of the features that belong to no wide column."""
    return np.concatenate([np.arange(*span) for span in _gaps(wide, features)])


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
        multiply = _times_weights if summed[side] else _weights_gradient
        result = multiply(*rows, other, _gaps(wide, features), precision)
        return result.T if side else result

    # An accelerator is quicker at the whole product, and its scatter adds in no fixed order.
    return lax.platform_dependent(*operands, cpu=by_lookup, default=usual)


def _times_weights(
    narrow: Array, positions: Array, weights: Array, gaps: Any, precision: Any
) -> Array:
    """X W, [N, H]."""
    total = jnp.dot(narrow, jnp.concatenate([weights[a:b] for a, b in gaps]), precision=precision)
    return apart(_plus_rows, total, positions, weights)


def _plus_rows(total: Array, positions: Array, weights: Array) -> Array:
    for position in positions.T:
        found = weights.at[position].get(mode="clip", wrap_negative_indices=False)
        total += jnp.where(position[:, None] < len(weights), found, 0)
    return total


def _weights_gradient(
    narrow: Array, positions: Array, slopes: Array, gaps: Any, precision: Any
) -> Array:
    """X' G, [F, H]."""
    product = lax.dot_general(narrow, slopes, (((0,), (0,)), ((), ())), precision=precision)
    # The narrow features' rows, with zeros between them for the wide columns.
    parts = jnp.split(product, np.cumsum([stop - start for start, stop in gaps])[:-1])
    zeros = [jnp.zeros((b[0] - a[1], slopes.shape[1]), slopes.dtype) for a, b in pairwise(gaps)]
    total = jnp.concatenate([parts[0], *chain.from_iterable(zip(zeros, parts[1:], strict=True))])
    for position in positions.T:  # One scatter for all would first copy the slopes for each.
        total = total.at[position].add(slopes, mode="drop", wrap_negative_indices=False)
    return total


def _gaps(wide: tuple[Wide, ...], features: int) -> list[tuple[int, int]]:
    """The spans of features before, between and after the wide columns, which may be empty."""
    ends = [0, *(end for one in wide for end in (one.start, one.stop)), features]
    return [*zip(ends[::2], ends[1::2], strict=True)]
