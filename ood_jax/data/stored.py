"""Arrays whose rows stay in files, and operations that take one of those or an array in memory.

The readers convert and check inputs through `mapped` and `scan`, so both kinds get the same values.
"""

import abc
import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ood_jax.data.facts import key_of, recall, remember, remembered
from ood_jax.digests import array_bytes
from ood_jax.errors import InputError
from ood_jax.host_memory import available_memory
from ood_jax.on_disk import OnDisk
from ood_jax.progress import progress_bar

BLOCK_BYTES = 2**25
LAZY_BYTES = 2**28  # A smaller array is loaded, even by a reader that is told to be lazy.
CHANGED = "changed while it was read. Run again."


class Stored(OnDisk):
    """An array that comes from files. Its checksum is remembered while they stay the same.

    Indexing it by a slice, a mask or positions selects rows, and reads none.
    """

    @abc.abstractmethod
    def key(self) -> str:
        """A hash of the files' `stamp` and of all else that decides the rows."""

    def __getitem__(self, rows: np.ndarray | slice) -> "Stored":
        return _Selected(self, np.arange(len(self))[rows])

    def load(self, progress: bool = False) -> np.ndarray:
        key = self.key()
        array = self.read(progress=progress)
        if recall(key) is None:
            self._remember(key, hashlib.sha256(array_bytes(array)).hexdigest())
        return array

    def checksum(self, may_read: bool = True) -> str | None:
        key = self.key()
        if (known := recall(key)) is None and may_read:
            checksum = hashlib.sha256()
            for block in self.checked_blocks():
                checksum.update(array_bytes(block))
            self._remember(key, known := checksum.hexdigest())
        return known

    def checked_blocks(self) -> Iterator[np.ndarray]:
        """Every row once, in order, in bounded memory."""
        return (self.read(rows) for rows in blocks(self, "Checking the inputs"))

    def _remember(self, key: str, checksum: str) -> None:
        if self.key() != key:
            raise InputError(f"A file of the data {CHANGED}")
        remember(key, checksum)


class Blockwise(Stored):
    """One that needs only to say how a few rows are fetched."""

    def __init__(self, shape: Sequence[int], dtype: DTypeLike) -> None:
        self._shape, self._dtype = tuple(shape), np.dtype(dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype:
        return self._dtype

    @abc.abstractmethod
    def fetch(self, positions: np.ndarray) -> np.ndarray:
        """The rows at these positions, of which there is at least one."""

    def read(self, rows: np.ndarray | slice = slice(None), progress: bool = False) -> np.ndarray:
        positions = np.arange(len(self))[rows]
        out = allocate((len(positions), *self.shape[1:]), "Use fewer rows.", self.dtype)
        for block in blocks(out, "Reading the inputs" if progress else None):
            out[block] = self.fetch(positions[block])
        return out


class _Selected(Blockwise):
    def __init__(self, whole: Stored, positions: np.ndarray) -> None:
        super().__init__((len(positions), *whole.shape[1:]), whole.dtype)
        self._whole, self._positions = whole, positions

    def fetch(self, positions: np.ndarray) -> np.ndarray:
        return self._whole.read(self._positions[positions])

    def key(self) -> str:
        return key_of(self._whole.key(), hashlib.sha256(self._positions.tobytes()).hexdigest())


class _Mapped(Blockwise):
    def __init__(self, given: Stored, function: Callable[..., np.ndarray], *settings: Any) -> None:
        like = function(np.zeros((1, *given.shape[1:]), given.dtype), *settings)
        super().__init__((len(given), *like.shape[1:]), like.dtype)
        self._given, self._function, self._settings = given, function, settings

    def fetch(self, positions: np.ndarray) -> np.ndarray:
        return self._function(self._given.read(positions), *self._settings)

    def key(self) -> str:
        return key_of(self._given.key(), self._function, *self._settings)


class Joined(Blockwise):
    """Arrays on disk, end to end."""

    def __init__(self, parts: Sequence[Any]) -> None:
        self.parts, self._stops = parts, np.cumsum([len(part) for part in parts])
        dtype = np.result_type(*(part.dtype for part in parts))
        super().__init__((int(self._stops[-1]), *parts[0].shape[1:]), dtype)

    def fetch(self, positions: np.ndarray) -> np.ndarray:
        out = np.empty((len(positions), *self.shape[1:]), self.dtype)
        owners = np.searchsorted(self._stops, positions, side="right")
        for owner in np.unique(owners):
            part, is_own = self.parts[owner], owners == owner
            out[is_own] = part.read(positions[is_own] - (self._stops[owner] - len(part)))
        return out

    def key(self) -> str:
        return key_of(*(part.key() for part in self.parts))


def mapped(x: Any, function: Callable[..., np.ndarray], *settings: Any) -> Any:
    """`function(x, *settings)`, which treats each row by itself. On disk, it waits for a read."""
    return _Mapped(x, function, *settings) if isinstance(x, Stored) else function(x, *settings)


def as_type(x: np.ndarray, dtype: str) -> np.ndarray:
    """For `mapped`. What overflows a float becomes infinite."""
    with np.errstate(over="ignore"):
        return x.astype(dtype, copy=False)


def as_shape(x: np.ndarray, *row_shape: int) -> np.ndarray:
    """For `mapped`."""
    return x.reshape(len(x), *row_shape)


def scan(x: Any, function: Callable[[np.ndarray], Any]) -> list[Any]:
    """A named function's JSON value for each block of x. An array in memory is one block."""
    if not isinstance(x, Stored):
        return [function(x)]
    key = key_of(x.key(), function, "scan")
    return remembered(key, lambda: [*map(function, x.checked_blocks())])


def extent(x: Any) -> tuple[float, float]:
    """The least and the largest value. Both are NaN if any is."""
    found = np.array(scan(x, _extent))
    return found.min(), found.max()


def _extent(x: np.ndarray) -> list[float]:
    return [float(x.min()), float(x.max())]


def rows_of(x: Any, rows: np.ndarray | slice) -> np.ndarray:
    """These rows, in memory."""
    return x.read(rows) if isinstance(x, OnDisk) else x[rows]


def blocks(x: Any, activity: str | None = None) -> Iterator[slice]:
    """Runs of rows that cover an array and are each small. An `activity` names a progress bar."""
    step = max(BLOCK_BYTES * len(x) // max(x.nbytes, 1), 1)
    with progress_bar(activity or "", len(x), "rows", bool(activity)) as bar:
        for start in range(0, len(x), step):
            yield slice(start, start + step)
            bar.update(min(step, len(x) - start))


def is_large(nbytes: int) -> bool:
    """Whether a lazy reader leaves an array of this size on disk."""
    return nbytes > LAZY_BYTES


def allocate(shape: tuple[int, ...], advice: str, dtype: DTypeLike = np.uint8) -> np.ndarray:
    """An empty array, or a refusal now rather than a killed process once it is half filled."""
    needed, available = math.prod(shape) * np.dtype(dtype).itemsize, available_memory()
    if needed > available:
        raise InputError(
            f"{shape[0]:,} rows of shape {shape[1:]} need {needed / 2**30:,.1f} GiB of memory, and "
            f"{available / 2**30:,.1f} GiB is available. {advice}"
        )
    return np.empty(shape, dtype)
