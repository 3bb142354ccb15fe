"""Max pooling as a maximum of slices, since XLA's loop over each window uses no vectors."""

import functools
import itertools
import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.interpreters import mlir

_LARGEST_WINDOW = 9


def rules() -> list[tuple[Any, Any]]:
    """A CPU lowering of `lax.reduce_window_max_p`."""
    usual = mlir._lowerings[lax.reduce_window_max_p].rule

    def lower(context: Any, x: Any, **params: Any) -> Any:
        is_plain = math.prod((*params["base_dilation"], *params["window_dilation"])) == 1
        is_small = math.prod(params["window_dimensions"]) <= _LARGEST_WINDOW
        (result,) = context.avals_out
        if not (
            is_plain and is_small and result.size and jnp.issubdtype(result.dtype, jnp.floating)
        ):
            return usual(context, x, **params)
        return mlir.lower_fun(lambda x: _pooled(x, result.shape, params), False)(context, x)

    return [(lax.reduce_window_max_p, lower)]


def _pooled(x: Array, shape: tuple[int, ...], params: dict[str, Any]) -> Array:
    x = lax.pad(x, jnp.array(-jnp.inf, x.dtype), [(a, b, 0) for a, b in params["padding"]])
    strides = params["window_strides"]

    def part(first: tuple[int, ...]) -> Array:
        spans = zip(first, shape, strides, strict=True)
        return lax.slice(
            x, first, [at + (size - 1) * step + 1 for at, size, step in spans], strides
        )

    corners = itertools.product(*map(range, params["window_dimensions"]))
    return functools.reduce(lax.max, map(part, corners))
