"""Chooses between two large arrays by masking their bits, which gives the same bits.

XLA writes a ReLU's gradient, `where(z > 0, g, 0)`, over g. LLVM then stores only the zeros, through
a mask, and that takes four times as long as storing everything on an AMD core without AVX-512.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import mlir

_FEWEST_VALUES = 2**12


def rules() -> list[tuple[Any, Any]]:
    """A CPU lowering of `lax.select_n_p`."""
    usual = mlir._lowerings[lax.select_n_p].rule

    def lower(context: Any, *operands: Any) -> Any:
        (which, *cases), (result,) = context.avals_in, context.avals_out
        is_plain = which.dtype == bool and which.ndim and len(cases) == 2
        if not (is_plain and result.dtype == np.float32 and result.size >= _FEWEST_VALUES):
            return usual(context, *operands)
        return mlir.lower_fun(_by_bits, False)(context, *operands)

    return [(lax.select_n_p, lower)]


def _by_bits(which: Array, if_false: Array, if_true: Array) -> Array:
    ones = -which.astype(jnp.uint32)
    # LLVM would recognise `&` as a choice, and undo this. A minimum does the same here.
    masked = (
        lax.min(lax.bitcast_convert_type(case, jnp.uint32), mask)
        for case, mask in ((if_false, ~ones), (if_true, ones))
    )
    return lax.bitcast_convert_type(lax.bitwise_or(*masked), jnp.float32)
