"""Tokenized texts, in batches of like lengths."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterator

import jax
import numpy as np

from ood_jax.errors import InputError
from ood_jax.nets import Transformer

# For a CPU, and for an accelerator: a device's tokens in a batch, and the multiplications that it
# does in the time that a program for another length takes to make.
_TOKENS, _COMPILING = (1024, 2**15), (2e10, 5e13)
_STEP = 8


@dataclasses.dataclass(frozen=True, eq=False)
class TokenRows:
    """The rows ids[N, T] from a `Tokenizer`, and how many texts it cut."""

    ids: np.ndarray
    truncated: int = 0

    def __len__(self) -> int:
        return len(self.ids)

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        """Each text's tokens, [N]."""
        return np.count_nonzero(self.ids >= 0, axis=1)

    def fingerprints(self) -> np.ndarray:
        """Hashes of each text's ids, [N]."""
        if not len(self):
            raise InputError("There are no texts.")
        own = (ids[:length].tobytes() for ids, length in zip(self.ids, self.lengths, strict=True))
        return np.array([hashlib.sha256(ids).digest()[:16] for ids in own], "S16")

    def batches(
        self, network: Transformer, positions: np.ndarray, devices: int, per_device: int | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some of the positions and their padded ids, from the longest texts to the shortest.

        The batches become shorter once their padding has cost as much as a new program does.
        """
        is_accelerator = jax.local_devices()[0].platform != "cpu"
        per_token = network.layers * network.width * (4 * network.width + 2 * network.hidden)
        allowed = _COMPILING[is_accelerator] * devices / per_token
        left = positions[np.argsort(-self.lengths[positions], kind="stable")]
        length, wasted = 0, np.inf
        while len(left):
            needed = min(-(-max(self.lengths[left[0]], 1) // _STEP) * _STEP, self.ids.shape[1])
            if needed != length and wasted >= allowed:
                length, wasted = needed, 0
            size = (per_device or max(_TOKENS[is_accelerator] // length, 1)) * devices
            chosen, left = left[:size], left[size:]
            ids = np.full((size, length), -1, np.int32)
            ids[: len(chosen)] = self.ids[chosen, :length]
            wasted += size * (length - needed)
            yield chosen, ids
