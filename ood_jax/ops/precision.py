"""Half precision is too coarse for a sum over rows, and float16 overflows at 65,504."""

import jax.numpy as jnp
from jax import Array


def widened(values: Array) -> Array:
    """float16 and bfloat16 as float32. Any other type stays as it is."""
    is_half = getattr(values, "dtype", None) in (jnp.float16, jnp.bfloat16)
    return values.astype(jnp.float32) if is_half else values
