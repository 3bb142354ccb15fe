"""The settings that a launcher makes for its whole process."""

import os
import types

import pytest
from commands import python

from ood_jax.launch import flags, runtime

SCRIPT = """
import absl.logging, jax
from orbax.checkpoint import checkpoint_utils
from ood_jax.launch import flags, runtime
flags.parse([], set())
runtime.configure()
jax.jit(lambda x: x + 1)(1)
absl.logging.warning("from another library")
exec(compile("absl.logging.error('from Orbax')", checkpoint_utils.__file__, "exec"))
"""


@pytest.mark.slow
def test_the_cache_is_trimmed_and_only_orbax_is_silenced(tmp_path):
    (folder := tmp_path / "ood_jax/compiled").mkdir(parents=True)
    for age, name in enumerate(["new-cache", "old-cache", "notes"]):
        (folder / name).write_bytes(bytes(600))
        os.utime(folder / name, (10 - age, 10 - age))
    output = python("-c", SCRIPT, XDG_CACHE_HOME=str(tmp_path), OOD_JAX_CACHE_GB="1e-6")
    assert "from another library" in output
    assert "from Orbax" not in output
    assert {path.name for path in folder.glob("[no]*")} == {"new-cache", "notes"}
    assert list(folder.glob("jit*-cache"))


@pytest.mark.parametrize(
    ("quota", "given", "expected"),
    [
        (64, {}, {}),
        (3, {}, {"PJRT_NPROC": "3", "OMP_NUM_THREADS": "3"}),
        (3, {"OMP_NUM_THREADS": "1"}, {"PJRT_NPROC": "3", "OMP_NUM_THREADS": "1"}),
    ],
)
def test_devices_and_threads_follow_a_quota(quota, given, expected, monkeypatch):
    settings = {"jax_num_cpu_devices": -1}
    config = types.SimpleNamespace(values=settings, update=settings.__setitem__)
    system = types.SimpleNamespace(environ=dict(given), sched_getaffinity=lambda _: range(64))
    monkeypatch.setattr(runtime, "jax", types.SimpleNamespace(config=config))
    monkeypatch.setattr(runtime, "os", system)
    monkeypatch.setattr(runtime, "usable_cores", lambda: quota)
    flags.parse([], set())
    runtime._use_cores()
    assert (settings["jax_num_cpu_devices"], system.environ) == (quota, expected)
