"""Pooling as a maximum or a sum of slices, since XLA's loop over each window uses no vectors."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.interpreters import mlir

_LARGEST_WINDOW = 9


def rules() -> list[tuple[Any, Any]]:
    """CPU lowerings of `lax.reduce_window_max_p` and `lax.reduce_window_sum_p`."""
    kinds = (lax.reduce_window_max_p, lax.max, -math.inf), (lax.reduce_window_sum_p, lax.add, 0.0)
    return [(kind[0], _rule(*kind)) for kind in kinds]


def _rule(primitive: Any, combine: Callable, neutral: float) -> Callable:
    usual = mlir._lowerings[primitive].rule

    def lower(context: Any, x: Any, **params: Any) -> Any:
        is_plain = math.prod((*params["base_dilation"], *params["window_dilation"])) == 1
        is_small = math.prod(params["window_dimensions"]) <= _LARGEST_WINDOW
        (result,) = context.avals_out
        if not (
            is_plain and is_small and result.size and jnp.issubdtype(result.dtype, jnp.floating)
        ):
            return usual(context, x, **params)

        def pooled(x: Array) -> Array:
            return functools.reduce(combine, _slices(x, neutral, result.shape, params))

        return mlir.lower_fun(pooled, False)(context, x)

    return lower


def _slices(x: Array, fill: float, shape: tuple[int, ...], params: dict[str, Any]) -> list[Array]:
    """For each place in a window, its value in all windows."""
    x = lax.pad(x, jnp.array(fill, x.dtype), [(a, b, 0) for a, b in params["padding"]])
    strides = params["window_strides"]

    def part(first: tuple[int, ...]) -> Array:
        spans = zip(first, shape, strides, strict=True)
        return lax.slice(
            x, first, [at + (size - 1) * step + 1 for at, size, step in spans], strides
        )

    corners = itertools.product(*map(range, params["window_dimensions"]))
    return [*map(part, corners)]
