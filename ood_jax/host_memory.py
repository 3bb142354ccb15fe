"""How much more memory this process may take."""

import contextlib
import pathlib
from collections.abc import Iterator

import psutil

_MEMBERSHIP, _CGROUPS = pathlib.Path("/proc/self/cgroup"), pathlib.Path("/sys/fs/cgroup")


def available_memory() -> int:
    """The host's free bytes, or fewer under the limit of a container or a Slurm job."""
    available = psutil.virtual_memory().available
    for path in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # No such group, or a limit of "max".
            left = int(path.read_text()) - psutil.Process().memory_info().rss
            available = min(available, max(left, 0))
    return available


def _limit_files() -> Iterator[pathlib.Path]:
    """Those of this process's control groups and their parents, in cgroup versions 2 and 1."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        group = pathlib.PurePosixPath(name.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:
                yield _CGROUPS / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield _CGROUPS / "memory" / folder / "memory.limit_in_bytes"
