"""What took a pass over files to find out, remembered for as long as they stay the same."""

import contextlib
import functools
import hashlib
import json
import os
import time
import uuid
from collections.abc import Callable, Iterable
from typing import Any

from ood_jax.digests import source_digest
from ood_jax.errors import InputError
from ood_jax.files import cache_home, write_atomically

_PROCESS = uuid.uuid4().hex if os.name == "nt" else ""
_unwritten: dict[str, Any] = {}  # For a process whose cache is read-only.
_module_digest = functools.cache(source_digest)


def stamp(paths: Iterable[str | os.PathLike], *settings: object) -> str:
    """A key for the settings, which also changes if any of the files does."""
    return key_of(status(paths)[0], *settings)


def status(paths: Iterable[str | os.PathLike]) -> tuple[str, int]:
    """A hash of the files' status, and their latest time of change in nanoseconds. It opens none.

    A swap can keep a file's size and time of modification, but not its inode and its time of status
    change. Windows has no such time, so there the hash holds for one process.
    """
    checksum, newest = hashlib.sha256(), 0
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
    return checksum.hexdigest() + _PROCESS, newest


def key_of(*parts: Any) -> str:
    """A hash of plain values, and of functions or classes by name and by their modules' code."""
    named = [(p.__qualname__, _module_digest(p.__module__)) if callable(p) else p for p in parts]
    return hashlib.sha256(ascii(named).encode()).hexdigest()[:32]


def recall(key: str) -> Any:
    """What was remembered under this key, or None."""
    with contextlib.suppress(OSError, ValueError):
        return json.loads((cache_home("facts") / f"{key}.json").read_bytes())
    return _unwritten.get(key)


def remember(key: str, value: Any) -> None:
    """Keeps a JSON value for this process and later ones."""
    try:
        write_atomically(cache_home("facts") / f"{key}.json", json.dumps(value))
    except InputError:
        _unwritten[key] = value


def remembered(key: str, compute: Callable[[], Any]) -> Any:
    """What `compute` gives, which is a JSON value, or gave before under this key."""
    if (known := recall(key)) is None:
        remember(key, known := compute())
    return known
