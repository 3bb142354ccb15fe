"""The settings that a launcher makes for its whole process."""

import os

import pytest
from commands import python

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
