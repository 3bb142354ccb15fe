"""Rows that belong together, such as one patient's visits, and a split that keeps them so."""

from collections.abc import Collection
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ood_jax.data.dataset import Dataset
from ood_jax.data.rows import Rows
from ood_jax.data.splits import TRAIN, VALIDATION, Split, Splitter
from ood_jax.errors import InputError, some


def clusters_of(dataset: Dataset) -> np.ndarray | None:
    """Each row's cluster, int32 [N], numbered as they first come, so that no name has a say."""
    import pandas as pd

    return None if dataset.cluster is None else pd.factorize(dataset.cluster)[0].astype(np.int32)


class ClusterSplitter(Splitter):
    """A `Splitter` that gives whole clusters to validation, with their rows in every environment.

    The key orders the clusters. Each environment gives its first ones until it has given
    `to_validation` rows, and its last one always trains. So the parts' sizes vary with the key:
    `sizes` gives the aim, and says rightly which environments train and test.
    """

    cluster: Any = None  # Below N, [N].

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        held_out: Collection[int],
        validation_fraction: float,
        hides_test: bool = False,
    ) -> Self:
        """For a dataset that has `cluster`."""
        self = super().of(dataset, held_out, validation_fraction, hides_test)
        cluster = clusters_of(dataset)
        assert cluster is not None
        may_move = np.s_[:] if dataset.split is None else dataset.split == TRAIN
        counts = count_clusters(cluster[may_move], dataset.env[may_move], len(dataset.env_names))
        if len(whole := np.flatnonzero((counts < 2) & (self.to_validation > 0))):
            raise InputError(
                f"The rows of {some(dataset.env_names[env] for env in whole)} are in one cluster, "
                "so they cannot be split for validation. Set cluster to a smaller unit, such as "
                "the patient, or merge environments."
            )
        return self.replace(cluster=cluster)

    def __call__(self, key: Array, rows: Rows) -> Split:
        cluster, env, given = map(jnp.asarray, (self.cluster, rows.env, rows.split))
        n_rows, n_envs = len(cluster), len(self.is_held_out)
        order_key, split_key = jax.random.split(key)
        turn = jax.random.permutation(order_key, n_rows)[cluster]
        # The rows that the data marks for another part come last, as one more environment.
        kinds = jnp.where(given == TRAIN, env, n_envs)
        kinds, _, in_order = jax.lax.sort((kinds, turn, cluster), num_keys=2)
        totals = jnp.bincount(kinds, length=n_envs + 1)
        ranks = jnp.arange(n_rows) - (jnp.cumsum(totals) - totals)[kinds]

        def clusters_with(is_so: Array) -> Array:
            return jnp.zeros(n_rows, bool).at[in_order].max(is_so & (kinds < n_envs))[cluster]

        is_early = clusters_with(ranks < jnp.append(self.to_validation, 0)[kinds])
        moves = is_early & ~clusters_with(ranks == totals[kinds] - 1) & (given == TRAIN)
        marked = rows.replace(split=jnp.where(moves, VALIDATION, given))
        return Splitter.__call__(self.replace(to_validation=0 * totals[:-1]), split_key, marked)


def count_clusters(cluster: np.ndarray, cell: np.ndarray, cells: int) -> np.ndarray:
    """How many clusters have a row in each of so many cells, [cells], given each row's of both."""
    return np.bincount(np.unique(cluster.astype(np.int64) * cells + cell) % cells, minlength=cells)


def cluster_notes(dataset: Dataset) -> list[str]:
    """For a report: how many clusters there are, and how many no split can keep together."""
    if (cluster := clusters_of(dataset)) is None:
        return []
    sizes = np.bincount(cluster)
    notes = [
        f"The {len(cluster):,} rows are in {len(sizes):,} clusters, of which the largest has "
        f"{sizes.max():,}. Comparisons take the clusters as independent, and not the rows."
    ]
    for place, part in {"environment": dataset.env, "marked split": dataset.split}.items():
        if part is not None and (count := np.sum(count_clusters(part, cluster, len(sizes)) > 1)):
            notes.append(
                f"{count:,} of the clusters have rows in more than one {place}, so a model may be "
                "scored on a cluster that it has trained on."
            )
    return notes
