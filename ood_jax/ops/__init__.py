"""The mathematics, as pure functions of arrays that work under `jit`, `vmap` and `grad`.

A function belongs here if it needs no model, learner or file. Only the GLS neuron's orbit runs on
the host, because it must be exact.

E counts environments, N rows and D features. A `mask[E, N]` is true on real rows and false on
padding. An environment with no real row drops out of every function that is given the mask. Those
that take one value per environment accept that mask, or a `mask[E]` of the environments that count.
Means, penalties, risks and mixtures compute and return float32 for inputs in half precision.
"""

from ood_jax.ops.attention import layer_attention, rescale, sparsify_top_k
from ood_jax.ops.augmentation import (
    augment_image,
    colour_jitter,
    contrastive_view,
    gaussian_blur,
    random_resized_crop,
    shift_hue,
)
from ood_jax.ops.causes import Causes, invariant_causes
from ood_jax.ops.channel import (
    cut_at_end,
    gumbel_softmax,
    message_lengths,
    reinforce_loss,
    stop_weights,
)
from ood_jax.ops.firing import block_features, gls_features
from ood_jax.ops.gradients import (
    and_mask,
    fishr_penalty,
    head_gradient_variances,
    iga_penalty,
    rescaled_and_mask,
    sand_mask,
)
from ood_jax.ops.graphs import graph_hash
from ood_jax.ops.maps import baker_image, henon_image, matched_noise, orbit, skew_binary, skew_tent
from ood_jax.ops.masked import masked_mean, masked_variance, zero_padding
from ood_jax.ops.neurons import Neuron, exact_orbit, gls_neuron, gls_table
from ood_jax.ops.penalties import (
    bottleneck_penalty,
    coral_penalty,
    irm_derivatives,
    irm_penalty,
    mmd_penalty,
    sd_penalty,
    split_irm_penalty,
    vrex_penalty,
)
from ood_jax.ops.precision import full_precision
from ood_jax.ops.robust import (
    chi_square_risk,
    cvar,
    group_dro_update,
    min_norm_mixture,
    quantile_risk,
    worst_group_update,
)
from ood_jax.ops.rounds import draw_rounds, expected_accuracy
from ood_jax.ops.screening import screened_whitening
from ood_jax.ops.sharding import split_batch
from ood_jax.ops.slices import Conditions, peer_means, worst_slices
from ood_jax.ops.subspaces import isr_mean_basis, whitening

__all__ = [
    "Causes",
    "Conditions",
    "Neuron",
    "and_mask",
    "augment_image",
    "baker_image",
    "block_features",
    "bottleneck_penalty",
    "chi_square_risk",
    "colour_jitter",
    "contrastive_view",
    "coral_penalty",
    "cut_at_end",
    "cvar",
    "draw_rounds",
    "exact_orbit",
    "expected_accuracy",
    "fishr_penalty",
    "full_precision",
    "gaussian_blur",
    "gls_features",
    "gls_neuron",
    "gls_table",
    "graph_hash",
    "group_dro_update",
    "gumbel_softmax",
    "head_gradient_variances",
    "henon_image",
    "iga_penalty",
    "invariant_causes",
    "irm_derivatives",
    "irm_penalty",
    "isr_mean_basis",
    "layer_attention",
    "masked_mean",
    "masked_variance",
    "matched_noise",
    "message_lengths",
    "min_norm_mixture",
    "mmd_penalty",
    "orbit",
    "peer_means",
    "quantile_risk",
    "random_resized_crop",
    "reinforce_loss",
    "rescale",
    "rescaled_and_mask",
    "sand_mask",
    "screened_whitening",
    "sd_penalty",
    "shift_hue",
    "skew_binary",
    "skew_tent",
    "sparsify_top_k",
    "split_batch",
    "split_irm_penalty",
    "stop_weights",
    "vrex_penalty",
    "whitening",
    "worst_group_update",
    "worst_slices",
    "zero_padding",
]
