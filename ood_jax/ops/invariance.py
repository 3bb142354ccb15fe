"""Invariant risk minimisation."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import Array

from ood_jax.ops.masked import masked_mean, zero_padding

LossFn = Callable[[Array, Array], Array]


def environment_risks(loss_fn: LossFn, outputs: Array, targets: Array, mask: Array | None) -> Array:
    """R[E]: the loss averaged over each environment's rows, and over outputs if it keeps them."""
    chex.assert_equal_shape_prefix([outputs, targets], 2)
    losses = loss_fn(zero_padding(outputs, mask), zero_padding(targets, mask))
    if losses.shape != outputs.shape[: losses.ndim] or losses.ndim < 2:
        raise ValueError(
            f"The loss must give a value per example, but outputs {outputs.shape} and targets "
            f"{targets.shape} gave {losses.shape}."
        )
    return masked_mean(losses.reshape(*losses.shape[:2], -1).mean(axis=-1), mask)


def irm_derivatives(
    loss_fn: LossFn, outputs: Array, targets: Array, mask: Array | None = None
) -> tuple[Array, Array]:
    """How each environment's risk responds to rescaling and to shifting the outputs.

    With R_e(s, o) = mean_n loss(s f_en + o, y_en), these are dR_e/ds and dR_e/do at s = 1, o = 0
    (Aubin et al., "Linear unit-tests for invariance discovery", 2021).

    Args:
        loss_fn: A per-example loss of (outputs, targets), as in optax.
        outputs: [E, N, ...] predictions or logits.
        targets: [E, N, ...].
        mask: [E, N], true on real rows.

    Returns:
        The derivatives by scale [E] and by offset [E].

    >>> squared = lambda f, y: (f - y) ** 2
    >>> [d.tolist() for d in irm_derivatives(squared, jnp.array([[3.0]]), jnp.array([[1.0]]))]
    [[12.0], [4.0]]
    """
    outputs = zero_padding(outputs, mask)

    def risks(moved: Array) -> Array:
        return environment_risks(loss_fn, moved, targets, mask)

    _, by_scale = jax.jvp(risks, (outputs,), (outputs,))
    _, by_offset = jax.jvp(risks, (outputs,), (jnp.ones_like(outputs),))
    return by_scale, by_offset


def irm_penalty(
    loss_fn: LossFn, outputs: Array, targets: Array, mask: Array | None = None
) -> Array:
    """The IRMv1 penalty, mean_e (d/ds R_e(s f) at s = 1)^2, a scalar.

    From Arjovsky et al., "Invariant Risk Minimization", 2019. Arguments as for `irm_derivatives`.

    >>> float(irm_penalty(lambda f, y: (f - y) ** 2, jnp.array([[3.0]]), jnp.array([[1.0]])))
    144.0
    """
    by_scale, _ = irm_derivatives(loss_fn, outputs, targets, mask)
    return jnp.mean(by_scale**2)
