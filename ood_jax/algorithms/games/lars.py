"""Layer-wise adaptive rate scaling, as the visual game was trained with it."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike


def lars(
    learning_rate: Any, weight_decay: ArrayLike = 0.0, momentum: float = 0.9, trust: float = 1e-3
) -> optax.GradientTransformation:
    """Per tensor, v <- momentum v + r (g + d w) and w <- w - learning_rate v.

    Here r = trust |w| / (|g| + d |w| + 1e-8), and d is `weight_decay`, or 0 for a vector. If either
    norm is 0, g is used as it is. `optax.lars` divides by |g + d w| instead, and applies the rate
    before the momentum. You, Gitman and Ginsburg, "Large Batch Training of Convolutional Networks",
    2017.
    """

    def scaled(gradient: Array, weights: Array) -> Array:
        decay = weight_decay if weights.ndim > 1 else 0.0
        size, steepness = jnp.sqrt((weights**2).sum()), jnp.sqrt((gradient**2).sum())
        is_scaled = (size > 0) & (steepness > 0)
        ratio = jnp.where(is_scaled, trust * size / (steepness + decay * size + 1e-8), 1)
        return ratio * (gradient + is_scaled * decay * weights)

    def update(gradients: Any, params: Any) -> Any:
        return jax.tree.map(scaled, gradients, params)

    return optax.chain(
        optax.stateless(update), optax.trace(momentum), optax.scale_by_learning_rate(learning_rate)
    )
