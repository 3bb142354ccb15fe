"""An array that is read a few rows at a time, so that it need not fit in memory."""

import abc
import functools
import hashlib
import math
from typing import Any

import numpy as np


class OnDisk(abc.ABC):
    """Stands in for an array [N, ...] in a sweep's data, which loads it or streams it.

    A run has the same id and the same result either way.
    """

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """That of the whole array."""

    @property
    @abc.abstractmethod
    def dtype(self) -> np.dtype:
        """That of the rows that `read` gives."""

    @abc.abstractmethod
    def read(self, rows: np.ndarray | slice = slice(None), progress: bool = False) -> np.ndarray:
        """The rows at these positions, in their order. Any thread may call it."""

    @abc.abstractmethod
    def checksum(self, may_read: bool = True) -> str | None:
        """The SHA-256 of the whole array's bytes in row order, in hexadecimal.

        The first call reads every row, and so finds any that cannot be read. Without `may_read` the
        answer is None, unless it is known from an earlier reading.
        """

    def load(self, progress: bool = False) -> np.ndarray:
        """The whole array, after which `checksum` need not read it again."""
        return self.read(progress=progress)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.read(progress=True), dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]


class OnHost(OnDisk):
    """An array in the host's memory, which a sweep may stream to devices that have less."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def dtype(self) -> np.dtype:
        return self._array.dtype

    def read(self, rows: np.ndarray | slice = slice(None), progress: bool = False) -> np.ndarray:
        return self._array[rows]

    def checksum(self, may_read: bool = True) -> str:
        return self._checksum

    @functools.cached_property
    def _checksum(self) -> str:
        return hashlib.sha256(np.ascontiguousarray(self._array).data).hexdigest()
