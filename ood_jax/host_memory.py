"""How much more memory, and how many cores, this process may take.

Both are its share of what the machine, a container and a Slurm job allow. The share is one part in
as many as Slurm has tasks on the node, or as `OOD_JAX_LOCAL_PROCESSES` says.
"""

import contextlib
import math
import os
import pathlib
import re
from collections.abc import Iterator

import psutil

_MEMBERSHIP, _CGROUPS = pathlib.Path("/proc/self/cgroup"), pathlib.Path("/sys/fs/cgroup")
# The files with a limit and with the usage, in cgroup versions 2 and 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current"),
    ("memory.high", "memory.current"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes"),
)


def available_memory() -> int:
    """The bytes that this process may still take."""
    free, sharers = psutil.virtual_memory().available, _local_processes()
    own = psutil.Process().memory_info().rss
    for group in _groups("memory"):
        for limit, usage in _MEMORY_FILES:
            with contextlib.suppress(OSError, ValueError):  # No such file, or a limit of "max".
                free = min(free, int((group / limit).read_text()) - (_held(group / usage) or own))
    # Some clusters have no cgroups, and end a job whose processes add up to more than it asked for.
    return max(int(min(free / sharers, _slurm_memory() / sharers - own)), 0)


def usable_cores() -> int:
    """How many cores this process may keep busy, which is at least 1."""
    shared = min(os.cpu_count() or 1, _count("SLURM_CPUS_ON_NODE") or math.inf)
    for group in _groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # No such file, or a quota of "max".
                quota, period = map(int, " ".join((group / n).read_text() for n in names).split())
                if quota > 0:
                    shared = min(shared, math.ceil(quota / period))
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else math.inf
    asked = _count("SLURM_CPUS_PER_TASK") or math.inf
    return max(int(min(shared // _local_processes(), allowed, asked)), 1)


def _local_processes() -> int:
    # Such as "2(x3),1". Only srun sets it: a batch script is one process, whatever it asked for.
    parts = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    tasks = [int(count) for count, nodes in parts for _ in range(int(nodes or 1))]
    node = _count("SLURM_NODEID")
    return _count("OOD_JAX_LOCAL_PROCESSES") or max([1, *tasks[node : node + 1]])


def _slurm_memory() -> float:
    """The bytes that the job has on this node."""
    cpus = _count("SLURM_CPUS_ON_NODE") or _count("SLURM_CPUS_PER_TASK") * _local_processes()
    megabytes = (
        _count("SLURM_MEM_PER_NODE")
        or _count("SLURM_MEM_PER_CPU") * cpus
        or _count("SLURM_MEM_PER_GPU") * _count("SLURM_GPUS_ON_NODE")
    )
    return megabytes * 2**20 or math.inf


def _count(variable: str) -> int:
    """An environment variable's whole number, or 0."""
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def _held(usage: pathlib.Path) -> int | None:
    """What all of a group's processes use, less the cached files that the kernel can drop."""
    try:
        stat = dict(map(str.split, usage.with_name("memory.stat").read_text().splitlines()))
        lists = (
            stat.get(f"total_{name}") or stat[name] for name in ("active_file", "inactive_file")
        )
        return int(usage.read_text()) - sum(map(int, lists))
    except (OSError, KeyError, ValueError):
        return None


def _groups(controller: str) -> Iterator[pathlib.Path]:
    """The folders of this process's control groups and their parents, in versions 2 and 1."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = _CGROUPS / controller if controllers else _CGROUPS
            group = pathlib.PurePosixPath(name.lstrip("/"))
            yield from (root / folder for folder in (group, *group.parents))
