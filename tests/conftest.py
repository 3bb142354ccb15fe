import gc
import importlib.metadata
import os

import gcs
import hypothesis
import pytest

# Two devices, so that every sweep in this process is sharded.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
# A download that a test starts by mistake stays on this machine.
os.environ["OOD_JAX_MIRROR"] = "http://127.0.0.1:9"
os.environ.update(gcs.variables("127.0.0.1:9"))

# Tracing makes so many objects that collecting at the usual rate takes an eighth of the time.
gc.set_threshold(100_000)

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--xla-defaults", action="store_true", help="Compile with the settings that users have."
    )


def pytest_configure(config):
    if config.getoption("--xla-defaults"):
        os.environ.pop("XLA_FLAGS", None)
        return
    # Most of the tests' time is compiling, which this shortens.
    flags = "--xla_backend_optimization_level=1"
    if importlib.metadata.version("jaxlib").startswith("0.10."):
        flags += " --xla_cpu_use_fusion_emitters=false"
    os.environ.setdefault("XLA_FLAGS", flags)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Most tests run their programs too briefly for any optimisation to pay."""
    if item.get_closest_marker("trains"):
        return (yield)
    import compiling  # Not at the top, where JAX would read its settings too early.

    with compiling.unoptimised():
        return (yield)


@pytest.fixture(scope="session", autouse=True)
def _launchers_cache_in_a_temporary_folder(tmp_path_factory):
    # Its parent is shared by the workers of one parallel run, and by nothing else.
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(shared / "cache"))
        patch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
        yield


@pytest.fixture(autouse=True)
def _no_hub_unless_marked(request, monkeypatch):
    if not request.node.get_closest_marker("weights"):
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture(scope="session", autouse=True)
def _each_program_is_compiled_once():
    import executables  # Not at the top, where JAX would read its settings too early.

    with pytest.MonkeyPatch.context() as patch:
        executables.reuse(patch)
        yield
