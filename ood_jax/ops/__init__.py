"""The mathematics, as pure functions of arrays that work under `jit`, `vmap` and `grad`.

E counts environments, N rows and D features. A `mask[E, N]` is true on real rows and false on
padding; every environment needs at least one real row.
"""

from ood_jax.ops.gradients import and_mask, iga_penalty
from ood_jax.ops.invariance import irm_derivatives, irm_penalty
from ood_jax.ops.masked import masked_mean, masked_variance, zero_padding
from ood_jax.ops.subspaces import isr_mean_basis, whitening

__all__ = [
    "and_mask",
    "iga_penalty",
    "irm_derivatives",
    "irm_penalty",
    "isr_mean_basis",
    "masked_mean",
    "masked_variance",
    "whitening",
    "zero_padding",
]
