"""Penalties on how the risk differs between environments."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from ood_jax.ops.labels import LossFn, labels_of, nan_unless_labels, require_labels
from ood_jax.ops.masked import (
    masked_mean,
    mean_present,
    mean_where,
    present_in,
    real_rows,
    variance_present,
    zero_padding,
)
from ood_jax.ops.precision import widened


def row_losses(loss_fn: LossFn, outputs: Array, targets: Array, mask: Array | None) -> Array:
    """Each row's loss, averaged over outputs if it keeps them, and 0 on padding: [E, N].

    Labels that the loss is known not to take are refused, or give NaN if they are traced.
    """
    chex.assert_equal_shape_prefix([outputs, targets], 2)
    kind, classes = labels_of(loss_fn), outputs.shape[-1]
    losses = loss_fn(zero_padding(outputs, mask), zero_padding(targets, mask))
    if losses.shape != outputs.shape[: losses.ndim] or losses.ndim < 2:
        raise ValueError(
            f"The loss must give a value per example, but outputs {outputs.shape} and targets "
            f"{targets.shape} gave {losses.shape}."
        )
    require_labels(kind, targets, mask, classes)
    losses = nan_unless_labels(kind, losses, targets, mask, classes)
    return zero_padding(losses.reshape(*losses.shape[:2], -1).mean(axis=-1), mask)


def irm_derivatives(
    loss_fn: LossFn, outputs: Array, targets: Array, mask: Array | None = None
) -> tuple[Array, Array]:
    """How each environment's risk responds to rescaling and to shifting the outputs.

    With R_e(s, o) = mean_n loss(s f_en + o, y_en), these are dR_e/ds and dR_e/do at s = 1, o = 0
    (Aubin et al., "Linear unit-tests for invariance discovery", 2021).

    Args:
        loss_fn: A per-example loss of (outputs, targets), as in optax.
        outputs: [E, N, ...] predictions or logits.
        targets: [E, N, ...]. With one of optax's classification losses, labels outside its classes
            are refused, or give NaN if they are traced.
        mask: [E, N], true on real rows.

    Returns:
        The derivatives by scale [E] and by offset [E]. An environment with no row gets the mean of
        the others', as in `masked_mean`.

    >>> squared = lambda f, y: (f - y) ** 2
    >>> [d.tolist() for d in irm_derivatives(squared, jnp.array([[3.0]]), jnp.array([[1.0]]))]
    [[12.0], [4.0]]
    """
    outputs = zero_padding(widened(outputs), mask)

    def risks(moved: Array) -> Array:
        return masked_mean(row_losses(loss_fn, moved, targets, mask), mask)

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
    return mean_present(by_scale**2, present_in(mask))


def split_irm_penalty(
    loss_fn: LossFn, outputs: Array, targets: Array, mask: Array | None = None
) -> Array:
    """IRMv1's penalty without its minibatch bias: mean_e (mean_even s)(mean_odd s), a scalar.

    Here s = d/dw loss(w f, y) at w = 1, and even and odd count an environment's real rows. It can
    be negative. An environment with one row is left out. Arjovsky et al., "Invariant Risk
    Minimization", 2019, section 3.2. Arguments as for `irm_derivatives`.

    >>> f, y = jnp.array([[3.0, 2.0]]), jnp.array([[1.0, 1.0]])
    >>> float(split_irm_penalty(lambda f, y: (f - y) ** 2, f, y))
    48.0
    """
    outputs, is_real = zero_padding(widened(outputs), mask), real_rows(outputs, mask)
    _, slopes = jax.jvp(lambda f: row_losses(loss_fn, f, targets, mask), (outputs,), (outputs,))
    is_odd = (jnp.arange(is_real.shape[1]) if mask is None else is_real.cumsum(axis=1) - 1) % 2 == 1
    even, odd = (jax.vmap(mean_where)(slopes, is_real & half) for half in (~is_odd, is_odd))
    return mean_where(even * odd, is_real.sum(axis=1) > 1)


def vrex_penalty(risks: Array, mask: Array | None = None) -> Array:
    """The variance (ddof 0) of risks[E], a scalar.

    From Krueger et al., "Out-of-Distribution Generalization via Risk Extrapolation", 2021. With
    the rows' `mask[E, N]`, or a `mask[E]`, environments that have no row are left out.

    >>> round(float(vrex_penalty(jnp.array([0.2, 0.5, 1.1]))), 6)
    0.14
    """
    chex.assert_rank(risks, 1)
    return variance_present(widened(risks), present_in(mask))
