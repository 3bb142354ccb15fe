"""Invariant-feature subspace recovery."""

import jax.numpy as jnp
from flax import struct

from ood_jax import ops
from ood_jax.algorithms.core.learner import needs_two
from ood_jax.algorithms.whitened import InputMap, WhitenedERM
from ood_jax.data import Batch
from ood_jax.errors import InputError


class ISRMean(WhitenedERM):
    """`WhitenedERM` on x @ `ops.isr_mean_basis`: the `dim_inv` directions whose class mean holds.

    Wang et al., "Provable Domain Generalization via Invariant-Feature Subspace Recovery", 2022. It
    is told `dim_inv` (static), and needs more environments than spurious features to find them.
    """

    dim_inv: int = struct.field(pytree_node=False, kw_only=True)

    def inapplicable(self, n_envs: int) -> str | None:
        if self.loss == "squared":
            return "it compares class means, so it needs class labels"
        return needs_two(n_envs)

    def fit_inputs(self, batch: Batch) -> InputMap:
        if reason := self.inapplicable(len(batch.x)):
            raise InputError(f"ISRMean does not apply here: {reason}.")
        x = ops.zero_padding(batch.x, batch.mask)
        basis = ops.isr_mean_basis(x, batch.y, self.dim_inv, batch.mask)
        mean, matrix = ops.whitening(jnp.matmul(x, basis, precision="highest"), batch.mask)
        return (
            jnp.matmul(basis, mean, precision="highest"),
            jnp.matmul(basis, matrix, precision="highest"),
        )
