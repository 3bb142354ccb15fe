"""A table without its groups that are too small to measure."""

import dataclasses

import numpy as np

from ood_jax.data.floor import without_small
from ood_jax.data.splits import VALIDATION
from ood_jax.studies.dro.table import GroupedTable


def measurable(table: GroupedTable, min_rows: int) -> tuple[GroupedTable, dict[str, int]]:
    """The table that is fitted, and the rows of each group that it lacks."""
    whole, categories = table.dataset, table.encoder.categories
    if np.bincount(whole.env).min() >= min_rows:
        return table, {}
    coded = dataclasses.replace(whole, x=_codes(whole.x, categories), categories=categories)
    kept, small, _ = without_small(coded, min_rows, "group", VALIDATION)
    encoder = kept.encoder
    assert encoder is not None
    kept = dataclasses.replace(kept, x=encoder.one_hot(kept.x), categories=None)
    by_name = dict(zip(whole.class_names or (), table.classes or (), strict=True))
    classes = [by_name[name] for name in kept.class_names or ()] or None
    return table._replace(dataset=kept, encoder=encoder, classes=classes), small


def _codes(x: np.ndarray, categories: tuple[int, ...]) -> np.ndarray:
    """The inverse of `TableEncoder.one_hot`."""
    blocks = np.split(x, np.cumsum(np.maximum(categories, 1))[:-1], axis=1)
    columns = [
        np.where(block.any(axis=1), block.argmax(axis=1), -1) if count else block[:, 0]
        for block, count in zip(blocks, categories, strict=True)
    ]
    return np.stack(columns, axis=1, dtype=np.float32)
