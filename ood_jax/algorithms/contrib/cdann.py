"""DANN, given the class."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ood_jax.algorithms.core import rows
from ood_jax.algorithms.core.companion import feature_count
from ood_jax.algorithms.core.needs import Needs
from ood_jax.algorithms.core.risks import Risks
from ood_jax.algorithms.methods.matching import DANN
from ood_jax.data import Batch


class CDANN(DANN):
    """`DANN` whose critic reads z plus a learnt vector for the row's class.

    The critic's cross-entropy weighs each class of the batch alike. The vectors are the last of the
    critic's parameters. Li et al., "Deep Domain Generalization via Conditional Invariant
    Adversarial Networks", 2018, as in DomainBed.
    """

    needs = Needs.CLASSES | Needs.FEATURES

    def first_critic(self, key: Array, risks: Risks) -> Any:
        shape = rows.class_count(risks), feature_count(risks)
        vectors = jax.random.normal(jax.random.fold_in(key, 2**16), shape)
        return super().first_critic(key, risks), vectors

    def critic_objective(self, critic: Any, features: Array, batch: Batch) -> Array:
        (layers, vectors), y = critic, rows.labels(batch)
        given = features + vectors[y].reshape(features.shape)
        losses, squares = self.critic_terms(layers, given, batch.mask)
        weights = rows.balancing(y, rows.is_real(batch), len(vectors))
        return jnp.sum(weights * losses.ravel()) + self.gradient_penalty * rows.row_mean(
            squares, batch
        )
