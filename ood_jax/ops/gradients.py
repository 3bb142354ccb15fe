"""Agreement between the gradients of several environments."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ood_jax.ops.invariance import LossFn, row_losses
from ood_jax.ops.masked import real_rows, zero_padding
from ood_jax.ops.precision import widened


def iga_penalty(gradients: chex.ArrayTree) -> Array:
    """The spread of the environments' gradients, sum_e |g_e - mean g|^2, a scalar.

    From Koyama and Yamaguchi, "Out-of-Distribution Generalization with Maximal Invariant
    Predictor", 2020. `gradients` is an array or a pytree whose leaves are [E, ...].

    >>> float(iga_penalty(jnp.array([[1.0, 0.0], [3.0, 0.0]])))
    2.0
    """
    leaves = map(widened, jax.tree.leaves(gradients))
    spreads = [jnp.sum((leaf - leaf.mean(axis=0)) ** 2) for leaf in leaves]
    return jnp.asarray(sum(spreads))


def and_mask(gradients: Array, tau: ArrayLike) -> Array:
    """The mean gradient where the environments agree: [|sum_e sign g_e| > tau E] mean_e g_e.

    From Parascandolo et al., "Learning explanations that are hard to vary", 2021, with the strict
    inequality of the linear unit tests. Maps [E, ...] to [...].

    >>> and_mask(jnp.array([[1.0, 1.0], [3.0, -3.0]]), tau=0.9).tolist()
    [2.0, 0.0]
    """
    agreed = jnp.abs(jnp.sign(widened(gradients)).sum(axis=0)) > tau * len(gradients)
    mean = gradients.mean(axis=0)
    # A NaN must stay visible, or a diverged run would pass for one that has settled.
    return jnp.where(agreed | jnp.isnan(mean), mean, 0)


def rescaled_and_mask(gradients: Array, tau: ArrayLike) -> Array:
    """m mean_e g_e / (1e-10 + mean m), with m = [|mean_e sign g_e| >= tau]: [E, ...] -> [...].

    From Parascandolo et al., "Learning explanations that are hard to vary", 2021, as in DomainBed.
    The mean of m is over the one tensor.

    >>> rescaled_and_mask(jnp.array([[1.0, 1.0], [3.0, -1.0]]), tau=1.0).tolist()
    [4.0, 0.0]
    """
    agreed = jnp.abs(jnp.sign(widened(gradients)).sum(axis=0)) >= tau * len(gradients)
    return _masked_and_rescaled(gradients, agreed.astype(gradients.dtype))


def sand_mask(gradients: Array, tau: ArrayLike, sharpness: ArrayLike) -> Array:
    """`rescaled_and_mask` with m = max(0, tanh(sharpness (|mean_e sign g_e| - tau) / Var_e g_e)).

    From Shahtalebi et al., "SAND-mask: An Enhanced Gradient Masking Strategy for the Discovery of
    Invariances in Domain Generalization", 2021. The variance has ddof 1, so E must be at least 2.

    >>> sand_mask(jnp.array([[1.0, 1.0], [1.0, -1.0]]), tau=0.5, sharpness=10.0).tolist()
    [2.0, 0.0]
    """
    chex.assert_axis_dimension_gt(gradients, 0, 1)
    wide = widened(gradients)
    lead = sharpness * (jnp.abs(jnp.sign(wide).sum(axis=0)) - tau * len(gradients))
    variance = jnp.maximum(jnp.var(wide, axis=0, ddof=1), 1e-18)
    mask = jnp.maximum(jnp.tanh(lead / len(gradients) / variance), 0)
    return _masked_and_rescaled(gradients, mask)


def _masked_and_rescaled(gradients: Array, mask: Array) -> Array:
    masked = mask * gradients.mean(axis=0) / (1e-10 + widened(mask).mean())
    return masked.astype(jnp.result_type(gradients, 1.0))  # An optimiser's state keeps its type.


def head_gradient_variances(
    loss_fn: LossFn, features: Array, outputs: Array, targets: Array, mask: Array | None = None
) -> Array:
    """The variance (ddof 0), over an environment's rows, of their gradients by a linear head.

    For outputs = features @ W + b, a row's gradient by (W, b) is (features, 1) x dloss/doutputs.
    From Ramé, Dancette and Cord, "Fishr: Invariant Gradient Variances for Out-of-Distribution
    Generalization", 2022.

    Args:
        loss_fn: A per-example loss of (outputs, targets), as in optax.
        features: [E, N, D].
        outputs: [E, N, K] or [E, N].
        targets: [E, N, ...].
        mask: [E, N], true on real rows.

    Returns:
        [E, D + 1, K].
    """
    features, outputs = widened(features), widened(outputs)
    slopes = jax.grad(lambda f: row_losses(loss_fn, f, targets, mask).sum())(outputs)
    slopes = slopes.reshape(*slopes.shape[:2], -1)
    inputs = jnp.pad(zero_padding(features, mask), [(0, 0), (0, 0), (0, 1)], constant_values=1)
    counts = real_rows(features, mask).sum(axis=1)[:, None, None]

    def moment(power: int) -> Array:
        return (
            jnp.einsum("end,enk->edk", inputs**power, slopes**power, precision="highest") / counts
        )

    return moment(2) - moment(1) ** 2


def fishr_penalty(variances: Array) -> Array:
    """mean over e and coordinates of (v_e - mean v)^2, for `head_gradient_variances` [E, ...].

    From Ramé, Dancette and Cord, "Fishr", 2022.

    >>> float(fishr_penalty(jnp.array([[1.0, 0.0], [3.0, 0.0]])))
    0.5
    """
    return jnp.var(widened(variances), axis=0).mean()
