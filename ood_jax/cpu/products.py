"""Keeps the gradients of dense layers on XLA's fast CPU kernels.

Those need a left operand whose last axis is the one summed over. A layer's gradient X'G sums over
the first axis of both, and then takes from twice to ten times as long. So the smaller operand is
transposed in memory, and goes on the left.
"""

import functools
import math
from typing import Any

import numpy as np
from jax import Array, lax
from jax.interpreters import mlir

from ood_jax.cpu import apart

_FEWEST_PRODUCTS = 2**14
# Transposing an operand as large as the other pays only if each of its values is used so often.
_FEWEST_USES = 64


def rules() -> list[tuple[Any, Any]]:
    """A CPU lowering of `lax.dot_general_p`."""
    for_cpu = mlir._platform_specific_lowerings["cpu"].get(lax.dot_general_p)
    usual = (for_cpu or mlir._lowerings[lax.dot_general_p]).rule

    def lower(context: Any, *operands: Any, **params: Any) -> Any:
        if not _is_slow(context.avals_in, params["dimension_numbers"]):
            return usual(context, *operands, **params)
        product = functools.partial(_product, params)
        # Computing a large operand again, in the transposed order, would cost what is saved.
        chosen = product if _is_uneven(context.avals_in) else functools.partial(apart, product)
        return mlir.lower_fun(chosen, False)(context, *operands)

    return [(lax.dot_general_p, lower)]


def _is_slow(types: Any, numbers: Any) -> bool:
    summed, batched = numbers
    free = [_free(one.ndim, *axes) for one, *axes in zip(types, summed, batched, strict=True)]
    if not (summed[0] and all(free)) or any(one.dtype != np.float32 for one in types):
        return False
    sizes = [math.prod(one.shape[a] for a in axes) for one, axes in zip(types, free, strict=True)]
    count = math.prod(sizes) * math.prod(types[0].shape[axis] for axis in summed[0])
    ends_free = all(one.ndim - 1 in axes for one, axes in zip(types, free, strict=True))
    pays = _is_uneven(types) or min(sizes) >= _FEWEST_USES
    return ends_free and pays and min(sizes) > 1 and count >= _FEWEST_PRODUCTS


def _is_uneven(types: Any) -> bool:
    return 2 * min(one.size for one in types) <= max(one.size for one in types)


def _product(params: dict[str, Any], *operands: Array) -> Array:
    summed, batched = params["dimension_numbers"]
    small, large = (0, 1) if operands[0].size < operands[1].size else (1, 0)
    free = _free(operands[small].ndim, summed[small], batched[small])
    order, shared = [*batched[small], *free, *summed[small]], len(batched[0])
    left = lax.optimization_barrier(operands[small].transpose(order))
    numbers = (range(shared + len(free), left.ndim), summed[large]), (range(shared), batched[large])
    result = lax.dot_general(
        left, operands[large], numbers, params["precision"], params["preferred_element_type"]
    )
    result = lax.optimization_barrier(result)  # Or XLA would swap the operands back.
    own = range(shared, shared + len(free))
    return (
        result.transpose(*range(shared), *range(own.stop, result.ndim), *own) if small else result
    )


def _free(rank: int, summed: Any, batched: Any) -> list[int]:
    return [axis for axis in range(rank) if axis not in (*summed, *batched)]
