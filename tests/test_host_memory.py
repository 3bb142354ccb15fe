import psutil
import pytest

from ood_jax import host_memory


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/slurm/job/step", {"slurm/job/memory.max": 1, "slurm/job/step/memory.max": "max"}),
        ("4:memory:/slurm/job\n1:cpu:/", {"memory/slurm/job/memory.limit_in_bytes": 1}),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 1}),
    ],
)
def test_a_limit_on_the_job_or_the_container_counts(membership, limits, tmp_path, monkeypatch):
    (tmp_path / "cgroup").write_text(membership)
    monkeypatch.setattr(host_memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(host_memory, "_CGROUPS", tmp_path)
    assert host_memory.available_memory() > 2**28
    limit = psutil.Process().memory_info().rss + 2**27
    for name, value in limits.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(limit if value == 1 else value))
    assert host_memory.available_memory() == pytest.approx(2**27, rel=0.2)
