"""Arrays whose rows come from files, and the memory of what took a pass over those files."""

import abc
import contextlib
import hashlib
import json
import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ood_jax.digests import array_bytes
from ood_jax.errors import InputError
from ood_jax.files import cache_home, write_atomically
from ood_jax.on_disk import OnDisk
from ood_jax.progress import progress_bar

BLOCK_BYTES = 2**26
_facts: dict[str, Any] = {}  # For a process whose cache cannot be written.


class Stored(OnDisk):
    """An array that is decoded from files. Its checksum is remembered while they stay the same."""

    @abc.abstractmethod
    def key(self) -> str:
        """A hash of the files' `stamp` and of all else that decides the rows."""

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
        return (self.read(rows) for rows in blocks(self, "Checking the data"))

    def _remember(self, key: str, checksum: str) -> None:
        if self.key() != key:
            raise InputError("The data's files changed while they were read. Run again.")
        remember(key, checksum)


def blocks(x: Any, activity: str | None = None) -> Iterator[slice]:
    """Runs of rows that cover an array and are each small. An `activity` names a progress bar."""
    step = max(BLOCK_BYTES * len(x) // max(x.nbytes, 1), 1)
    with progress_bar(activity or "", len(x), "rows", bool(activity)) as bar:
        for start in range(0, len(x), step):
            yield slice(start, start + step)
            bar.update(min(step, len(x) - start))


def stamp(paths: Sequence[str | os.PathLike], *settings: object) -> str:
    """A hash of the settings, which also changes if any of the files does. It opens none.

    A swap can keep a file's size and time of modification, but not its inode and its time of status
    change. Windows has no such time, so there the hash holds for one process.
    """
    checksum, newest = hashlib.sha256(ascii((settings, _PROCESS)).encode()), 0
    for path in paths:
        try:
            found = os.stat(path)
        except (OSError, ValueError):  # Reading it says why.
            checksum.update(b"absent")
            continue
        facts = found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        checksum.update(b"%d %d %d %d %b\0" % (*facts, os.fsencode(path)))
        newest = max(newest, found.st_ctime_ns)
    # A second write within one tick of the file system's clock would leave no trace.
    tick = 0.02 if newest % 10**9 else 2
    if 0 <= (age := time.time() - newest / 1e9) < tick:
        time.sleep(tick - age)
    return checksum.hexdigest()[:32]


_PROCESS = uuid.uuid4().hex if os.name == "nt" else ""


def recall(key: str) -> Any:
    """What was remembered under this key, or None."""
    with contextlib.suppress(OSError, ValueError):
        return json.loads((cache_home("facts") / f"{key}.json").read_bytes())
    return _facts.get(key)


def remember(key: str, value: Any) -> None:
    """Keeps a small JSON value for this process and later ones."""
    try:
        write_atomically(cache_home("facts") / f"{key}.json", json.dumps(value))
    except InputError:
        _facts[key] = value


def remembered(key: str, compute: Callable[[], Any]) -> Any:
    """What `compute` gives, which is a JSON value, or gave before under this key."""
    if (known := recall(key)) is None:
        remember(key, known := compute())
    return known
