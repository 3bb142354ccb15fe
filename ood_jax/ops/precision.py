"""Guards against too little precision, in the inputs' type or in a device's products."""

import jax.numpy as jnp
from jax import Array


def widened(values: Array) -> Array:
    """Half precision as float32: it is too coarse for a sum, and float16 overflows at 65,504."""
    is_half = getattr(values, "dtype", None) in (jnp.float16, jnp.bfloat16)
    return values.astype(jnp.float32) if is_half else values


def product(a: Array, b: Array) -> Array:
    """a @ b at full precision. By default, GPUs and TPUs multiply with fewer bits."""
    return jnp.matmul(a, b, precision="highest")
