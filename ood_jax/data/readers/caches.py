"""The limit on the size of a cache, whose entries are files that can be computed again.

An entry's time of change says when it was last used, since many file systems keep no other time.
"""

import contextlib
import os
import pathlib
import time
from collections.abc import Iterable

from ood_jax.errors import InputError

LIMIT_VARIABLE, DEFAULT_LIMIT_GB = "OOD_JAX_CACHE_GB", 20
IN_USE_SECONDS = 3600  # Another process may still need an entry that was used so recently.


def mark_used(entries: Iterable[pathlib.Path]) -> None:
    """Makes these the last entries to be deleted."""
    for entry in entries:
        with contextlib.suppress(OSError):  # A cache may be read-only.
            os.utime(entry)


def trim(entries: Iterable[pathlib.Path], incoming: int = 0) -> None:
    """Deletes the least recently used of a cache's entries until the rest fit, or are in use.

    It leaves room for `incoming` bytes.
    """
    found = {}
    for entry in entries:
        with contextlib.suppress(OSError):  # Another process may have deleted it.
            found[entry] = entry.stat()
    excess = incoming + sum(status.st_size for status in found.values()) - _limit_bytes()
    for entry in sorted(found, key=lambda entry: found[entry].st_mtime):
        with contextlib.suppress(OSError):
            if excess > 0 and time.time() - entry.stat().st_mtime > IN_USE_SECONDS:
                entry.unlink()
                excess -= found[entry].st_size


def _limit_bytes() -> float:
    given = os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT_GB
    with contextlib.suppress(ValueError):
        if float(given) >= 0:
            return float(given) * 1e9
    raise InputError(f"{LIMIT_VARIABLE} must be a number of gigabytes or inf, not {given!r}.")
