"""Agreement between the gradients of several environments."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def iga_penalty(gradients: chex.ArrayTree) -> Array:
    """The spread of the environments' gradients, sum_e |g_e - mean g|^2, a scalar.

    From Koyama and Yamaguchi, "Out-of-Distribution Generalization with Maximal Invariant
    Predictor", 2020. `gradients` is an array or a pytree whose leaves are [E, ...].

    >>> float(iga_penalty(jnp.array([[1.0, 0.0], [3.0, 0.0]])))
    2.0
    """
    spreads = [jnp.sum((leaf - leaf.mean(axis=0)) ** 2) for leaf in jax.tree.leaves(gradients)]
    return jnp.asarray(sum(spreads))


def and_mask(gradients: Array, tau: ArrayLike) -> Array:
    """The mean gradient where the environments agree: [|sum_e sign g_e| > tau E] mean_e g_e.

    From Parascandolo et al., "Learning explanations that are hard to vary", 2021, with the strict
    inequality of the linear unit tests. Maps [E, ...] to [...].

    >>> and_mask(jnp.array([[1.0, 1.0], [3.0, -3.0]]), tau=0.9).tolist()
    [2.0, 0.0]
    """
    agreed = jnp.abs(jnp.sign(gradients).sum(axis=0)) > tau * len(gradients)
    mean = gradients.mean(axis=0)
    # A NaN must stay visible, or a diverged run would pass for one that has settled.
    return jnp.where(agreed | jnp.isnan(mean), mean, 0)
