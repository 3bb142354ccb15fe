"""Random orders of a batch's environments that leave out those with no row."""

import jax
import jax.numpy as jnp
from jax import Array


def shuffled(key: Array, n_envs: int, present: Array | None) -> Array:
    """The environments in a random order, [E], with those that are absent last.

    The others come in the order that this key gives to a batch of them alone.
    """
    order = jax.random.permutation(key, n_envs)
    if present is None:
        return order
    return jnp.argsort(~present)[order[jnp.argsort(order >= present.sum())]]


def seats_of(n_envs: int, present: Array | None) -> Array:
    """Each environment's position once those that are absent are moved to the end, [E]."""
    return jnp.arange(n_envs) if present is None else jnp.argsort(jnp.argsort(~present))
