"""Reads a sweep's arrays from disk, once each."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ood_jax.on_disk import OnDisk


@dataclasses.dataclass
class Loader:
    """Gives a pytree with arrays in place of those that are `OnDisk`.

    Attributes:
        held_bytes: The most data that is expected to be loaded, and not streamed.
        progress: Whether reading shows a bar.
        may_read: False for a dry run, which reads no array even for its checksum.
    """

    held_bytes: float = 0
    progress: bool = False
    may_read: bool = True
    # Each source is kept beside its array, so that its id is not reused.
    _loaded: dict[int, tuple[OnDisk, np.ndarray]] = dataclasses.field(default_factory=dict)

    def __call__(self, tree: Any) -> Any:
        return jax.tree.map(
            lambda leaf: self._load(leaf) if isinstance(leaf, OnDisk) else leaf, tree
        )

    def holds(self, sources: Sequence[OnDisk]) -> bool:
        """Whether these arrays are small enough to load."""
        return sum(source.nbytes for source in sources) <= self.held_bytes

    def anticipate(self, sources: Sequence[OnDisk]) -> None:
        """Loads now what its checksum would read now, and training would read again."""
        for source in sources if self.may_read and self.holds(sources) else ():
            if id(source) not in self._loaded and source.checksum(may_read=False) is None:
                self._load(source)

    def _load(self, source: OnDisk) -> np.ndarray:
        if id(source) not in self._loaded:
            self._loaded[id(source)] = source, source.load(self.progress)
        return self._loaded[id(source)][1]
