"""Makes small random draws compile sooner on CPU, with the same bits.

JAX writes each draw there as a loop of several kernels. A model's initial weights and its keys
make dozens, which can be half of the compiling. Written out, as on other devices, a draw is part
of one kernel. Large draws stay loops, as XLA would repeat them in every kernel that reads them.
"""

import math
from typing import Any

from jax.extend.random import threefry2x32_p

_MOST_WRITTEN_OUT = 2**16


def rules(mlir: Any) -> list[tuple[Any, Any]]:
    """A CPU lowering of the generator's primitive, where JAX has one of its own to replace."""
    looped = mlir._platform_specific_lowerings["cpu"].get(threefry2x32_p)
    written_out = mlir._lowerings.get(threefry2x32_p)

    def lower(context: Any, *operands: Any) -> Any:
        is_small = math.prod(context.avals_out[0].shape) <= _MOST_WRITTEN_OUT
        return (written_out if is_small else looped).rule(context, *operands)

    return [(threefry2x32_p, lower)] if looped and written_out else []
