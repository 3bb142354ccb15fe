"""The mathematics, as pure functions of arrays that work under `jit`, `vmap` and `grad`.

E counts environments, N rows and D features. A `mask[E, N]` is true on real rows and false on
padding; every environment needs at least one real row.
"""

from ood_jax.ops.attention import layer_attention, rescale, sparsify_top_k
from ood_jax.ops.augmentation import augment_image, colour_jitter, random_resized_crop, shift_hue
from ood_jax.ops.features import bottleneck_penalty, coral_penalty, mmd_penalty, sd_penalty
from ood_jax.ops.gradients import (
    and_mask,
    fishr_penalty,
    head_gradient_variances,
    iga_penalty,
    rescaled_and_mask,
    sand_mask,
)
from ood_jax.ops.invariance import irm_derivatives, irm_penalty, split_irm_penalty, vrex_penalty
from ood_jax.ops.masked import masked_mean, masked_variance, zero_padding
from ood_jax.ops.mixtures import min_norm_mixture, worst_group_update
from ood_jax.ops.robust import chi_square_risk, cvar, group_dro_update, quantile_risk
from ood_jax.ops.slices import Conditions, peer_means, worst_slices
from ood_jax.ops.subspaces import isr_mean_basis, whitening

__all__ = [
    "Conditions",
    "and_mask",
    "augment_image",
    "bottleneck_penalty",
    "chi_square_risk",
    "colour_jitter",
    "coral_penalty",
    "cvar",
    "fishr_penalty",
    "group_dro_update",
    "head_gradient_variances",
    "iga_penalty",
    "irm_derivatives",
    "irm_penalty",
    "isr_mean_basis",
    "layer_attention",
    "masked_mean",
    "masked_variance",
    "min_norm_mixture",
    "mmd_penalty",
    "peer_means",
    "quantile_risk",
    "random_resized_crop",
    "rescale",
    "rescaled_and_mask",
    "sand_mask",
    "sd_penalty",
    "shift_hue",
    "sparsify_top_k",
    "split_irm_penalty",
    "vrex_penalty",
    "whitening",
    "worst_group_update",
    "worst_slices",
    "zero_padding",
]
