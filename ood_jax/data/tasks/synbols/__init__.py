"""Synbols: images of letters whose every attribute is known, so that any of them can be shifted.

Lacoste et al., "Synbols: Probing Learning Algorithms with Synthetic Datasets", 2020.

`drawing` makes the images from `fonts` and their `faces`, and `official` reads the authors' files.
Both give the `record` that `splits` divides.
"""

from ood_jax.data.tasks.synbols.drawing import draw_synbols
from ood_jax.data.tasks.synbols.official import read_synbols
from ood_jax.data.tasks.synbols.record import SYNBOLS_KINDS, Synbols
from ood_jax.data.tasks.synbols.splits import SYNBOLS_SPLITS, split_synbols

__all__ = [
    "SYNBOLS_KINDS",
    "SYNBOLS_SPLITS",
    "Synbols",
    "draw_synbols",
    "read_synbols",
    "split_synbols",
]
