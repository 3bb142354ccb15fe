"""Limits, on a made-up machine with 64 cores and 100 GiB free, where this process holds 1 GiB."""

import os
import types

import psutil
import pytest

from ood_jax import host_memory

G = 2**30
V2, V1 = "0::/job/step", "4:memory:/job\n1:cpu,cpuacct:/job\n0::/"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def make(membership, files, variables, allowed=64):
        for name in [name for name in os.environ if name.startswith(("SLURM", "OOD_JAX_LOCAL"))]:
            monkeypatch.delenv(name)
        for pair in variables.split():
            monkeypatch.setenv(*pair.split("="))
        for name, text in {"cgroup": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(host_memory, "_MEMBERSHIP", tmp_path / "cgroup")
        monkeypatch.setattr(host_memory, "_CGROUPS", tmp_path)
        memory = types.SimpleNamespace(available=100 * G, rss=G)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
        monkeypatch.setattr(psutil.Process, "memory_info", lambda self: memory)
        monkeypatch.setattr(os, "cpu_count", lambda: 64)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(allowed), raising=False)

    return make


# Of the 9 GiB in use, 3 are cached files.
BUSY = {
    "job/memory.max": 10 * G,
    "job/memory.current": 9 * G,
    "job/memory.stat": f"anon {6 * G}\nactive_file {G}\ninactive_file {2 * G}",
    "job/step/memory.max": "max",
}
BUSY_V1 = {
    "memory/job/memory.limit_in_bytes": 10 * G,
    "memory/job/memory.usage_in_bytes": 9 * G,
    "memory/job/memory.stat": f"active_file 0\ntotal_active_file {G}\ntotal_inactive_file {2 * G}",
}


@pytest.mark.parametrize(
    ("membership", "files", "variables", "gigabytes"),
    [
        (V2, {}, "", 100),
        (V2, BUSY, "", 4),
        (V1, BUSY_V1, "", 4),
        (V2, BUSY | {"job/memory.high": 8 * G}, "", 2),
        (V2, BUSY | {"job/memory.max": 5 * G}, "", 0),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 3 * G}, "", 2),
        (V2, BUSY, "SLURM_STEP_TASKS_PER_NODE=2", 2),
        (V2, {}, "SLURM_MEM_PER_NODE=8192 SLURM_TASKS_PER_NODE=4", 7),
        (V2, {}, "SLURM_MEM_PER_NODE=0", 100),
        (V2, {}, "SLURM_MEM_PER_NODE=8192 SLURM_STEP_TASKS_PER_NODE=4(x2),2 SLURM_NODEID=1", 1),
        (V2, {}, "SLURM_MEM_PER_NODE=8192 SLURM_STEP_TASKS_PER_NODE=4(x2),2 SLURM_NODEID=2", 3),
        (V2, {}, "SLURM_MEM_PER_CPU=1024 SLURM_CPUS_ON_NODE=12 SLURM_STEP_TASKS_PER_NODE=2", 5),
        (V2, {}, "SLURM_MEM_PER_CPU=1024 SLURM_CPUS_PER_TASK=4 SLURM_STEP_TASKS_PER_NODE=2", 3),
        (V2, {}, "SLURM_MEM_PER_GPU=2048 SLURM_GPUS_ON_NODE=4", 7),
        (V2, {}, "OOD_JAX_LOCAL_PROCESSES=4", 25),
    ],
)
def test_memory(membership, files, variables, gigabytes, machine):
    machine(membership, files, variables)
    assert host_memory.available_memory() == gigabytes * G


@pytest.mark.parametrize(
    ("membership", "files", "variables", "allowed", "cores"),
    [
        (V2, {"job/cpu.max": "max 100000"}, "", 64, 64),
        (V2, {}, "", 6, 6),
        (V2, {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, "", 64, 3),
        (V2, {"cpu.max": "10000 100000"}, "OOD_JAX_LOCAL_PROCESSES=2", 64, 1),
        (V1, {"cpu/job/cpu.cfs_quota_us": 200000, "cpu/job/cpu.cfs_period_us": 50000}, "", 64, 4),
        (V1, {"cpu/job/cpu.cfs_quota_us": -1, "cpu/job/cpu.cfs_period_us": 50000}, "", 64, 64),
        (V2, {}, "SLURM_CPUS_PER_TASK=5 SLURM_CPUS_ON_NODE=20", 64, 5),
        (V2, {}, "SLURM_CPUS_ON_NODE=32 SLURM_STEP_TASKS_PER_NODE=4", 32, 8),
        # Slurm has already bound each task to its part, which is not divided again.
        (V2, {}, "SLURM_CPUS_ON_NODE=32 SLURM_STEP_TASKS_PER_NODE=4", 8, 8),
    ],
)
def test_cores(membership, files, variables, allowed, cores, machine):
    machine(membership, files, variables, allowed)
    assert host_memory.usable_cores() == cores
