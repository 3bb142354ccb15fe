"""One seed's training and held-out rows."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from ood_jax.data import GroupedRows, Rows, Scaling, Splitter
from ood_jax.data.batch import block_layout


class Parts(NamedTuple):
    """Standardised rows.

    Attributes:
        train: The training rows.
        test: The held-out rows, if there are any. Within a group they are in a random order.
        test_places: Where the M held-out rows are among the places of `test`, [M].
        test_rows: And where they are in the table, [M].
        scaling: Fitted on the training rows.
    """

    train: GroupedRows
    test: GroupedRows | None
    test_places: Array
    test_rows: Array
    scaling: Scaling


class Holdout(struct.PyTreeNode):
    """Makes `Parts` from a key and `Rows`. The groups are the splitter's environments."""

    splitter: Splitter
    layouts: list[tuple[Any, Any, Any]]
    test_places: Any

    @classmethod
    def of(cls, splitter: Splitter, counts: np.ndarray) -> Self:
        """For a splitter that gives each group `counts[2, K]` training and held-out rows."""
        layouts = [block_layout(counts[0])]
        if not counts[1].any():
            return cls(splitter, layouts, np.zeros(0, np.int32))
        places, mask, owners = block_layout(counts[1])
        layouts.append((places + np.int32(counts[0].sum()), mask, owners))
        return cls(splitter, layouts, np.flatnonzero(mask).astype(np.int32))

    def __call__(self, key: Array, rows: Rows) -> Parts:
        split, n_groups = self.splitter(key, rows), len(self.splitter.is_held_out)
        parts: list[Any] = [None, None]
        for part, (places, mask, owners) in enumerate(self.layouts):
            indices = split.order[places]
            x, y = split.scaling.inputs(rows, indices), split.scaling.targets(rows, indices)
            parts[part] = GroupedRows.padded(x, y, mask, owners, n_groups)
        test_places = jnp.asarray(self.test_places)
        return Parts(parts[0], parts[1], test_places, indices.ravel()[test_places], split.scaling)
