"""Guards against too little precision, in the inputs' type or in a device's products."""

import contextlib
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import Array


def widened(values: Array) -> Array:
    """Half precision as float32: it is too coarse for a sum, and float16 overflows at 65,504."""
    is_half = getattr(values, "dtype", None) in (jnp.float16, jnp.bfloat16)
    return values.astype(jnp.float32) if is_half else values


def product(a: Array, b: Array) -> Array:
    """a @ b at full precision. By default, GPUs and TPUs multiply with fewer bits."""
    return jnp.matmul(a, b, precision="highest")


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """A context, or with `@full_precision()` a decorator, in which float32 products are float32.

    Outside it, a GPU rounds their operands to TF32 and a TPU to bfloat16. A product keeps the
    precision that it was traced with, and passes it to its derivatives. One that names its own is
    left alone, and so is a `jax_default_matmul_precision` that the user has set.
    """
    chosen = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    with jax.default_matmul_precision(chosen or "highest"):
        yield
