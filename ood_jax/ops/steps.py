"""Step functions, whose gradient of zero would stop training without a sign."""

import functools

import jax
from jax import Array

from ood_jax.errors import InputError


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def without_gradient(x: Array, what: str) -> Array:
    """x, as the input of the step function `what`. Differentiating through it is refused."""
    return x


@without_gradient.defjvp
def _(what: str, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    raise InputError(
        f"{what} is a step function, so its gradient is zero and nothing before it would train. "
        "Put the trained layers after it, or pass its input through jax.lax.stop_gradient."
    )
