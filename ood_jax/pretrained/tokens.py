"""Tokenized texts, packed into batches with little padding."""

import bisect
import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Iterator

import jax
import numpy as np

from ood_jax.errors import InputError
from ood_jax.nets import Transformer

# For a CPU, and for an accelerator: a device's tokens in a batch, and the multiplications that it
# does in the time that a program for another length takes to make.
_TOKENS, _COMPILING = (1024, 2**15), (2e10, 5e13)
_STEP = 8
_TEXTS_IN_A_ROW = 8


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
    ) -> Iterator[tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]]:
        """Some of the positions, their places among the outputs, and `network.stages`' inputs.

        Each row takes the longest texts that fit. The rows become shorter once their length has
        cost as much as a new program does.
        """
        is_accelerator = jax.local_devices()[0].platform != "cpu"
        # Costs are in multiplications for each layer and feature.
        per_token = 4 * network.width + 2 * network.hidden
        allowed = _COMPILING[is_accelerator] * devices / (network.layers * network.width)
        left, length, wasted = _Waiting(positions, self.lengths[positions]), 0, np.inf
        shortest = max(min(left.lengths, default=1), 1)
        while left.lengths:
            needed = min(-(-max(left.lengths[-1], 1) // _STEP) * _STEP, self.ids.shape[1])
            if needed != length and wasted >= allowed:
                length, wasted = needed, 0
            size = (per_device or max(_TOKENS[is_accelerator] // length, 1)) * devices
            slots = min(max(length // shortest, 1), _TEXTS_IN_A_ROW)
            texts, ids = np.full((size, slots), -1), np.zeros((size, length), np.int32)
            for row in range(size):
                used = 0
                for slot, (text, count) in enumerate(itertools.islice(left.fill(length), slots)):
                    texts[row, slot], ids[row, used : used + count] = text, self.ids[text, :count]
                    used += count
            lengths = np.where(texts >= 0, self.lengths[texts], 0).astype(np.int32)
            spare = size * (length - needed)
            wasted += 2 * length * spare + per_token * min(ids.size - int(lengths.sum()), spare)
            places = np.flatnonzero(texts >= 0)
            yield texts.ravel()[places], places, {"ids": ids, "lengths": lengths}


class _Waiting:
    """Texts by their length. `lengths` has those that are left, from the shortest up."""

    def __init__(self, positions: np.ndarray, lengths: np.ndarray) -> None:
        self._texts: dict[int, list[int]] = {}
        for position, length in zip(positions.tolist(), lengths.tolist(), strict=True):
            self._texts.setdefault(length, []).append(position)
        self.lengths = sorted(self._texts)

    def fill(self, room: int) -> Iterator[tuple[int, int]]:
        """Removes the longest text that still fits, for as long as any does, with its length."""
        while fitting := bisect.bisect_right(self.lengths, room):
            length = self.lengths[fitting - 1]
            if len(self._texts[length]) == 1:
                del self.lengths[fitting - 1]
            yield self._texts[length].pop(), length
            room -= length
