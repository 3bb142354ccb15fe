import contextlib
import importlib.util
import os
import sys
import time
import types
import zipfile
import zipimport

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from commands import assert_same_summary, python
from flax import struct
from toys import TRIALS, NoisyDescent, assert_each_equals_the_run_alone, points

from ood_jax.studies.shared.loading import named_object
from ood_jax.sweep import Experiment, batching, grid, identity, program_cache, sweep

pytestmark = pytest.mark.slow


class Scaled(Experiment):
    """Its result shows which value of a static field was traced."""

    factor: object = struct.field(pytree_node=False, default=1)

    def init(self, key, data):
        return jnp.sum(data)

    def advance(self, key, state, data, start, stop):
        return state

    def evaluate(self, key, state, data):
        factor = self.factor() if callable(self.factor) else self.factor
        return {"value": state * (factor.value if isinstance(factor, Unhashable) else factor)}


class Points(struct.PyTreeNode):
    def __call__(self, key):
        return points(key)


class Unhashable:
    __hash__ = None

    def __init__(self, value):
        self.value = value


class Unexportable(Scaled):
    def advance(self, key, state, data, start, stop):
        return jax.pure_callback(np.negative, state, state, vmap_method="sequential")


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Enters the cache as a launcher does. JAX's own cache stays off, as it starts only once."""
    # Each launch starts with the same modules, whatever the last one imported.
    monkeypatch.setattr(program_cache, "sys", types.SimpleNamespace(modules=dict(sys.modules)))

    @contextlib.contextmanager
    def entered(home=tmp_path / "cache", imported_after=None):
        with contextlib.ExitStack() as stack:
            jax.config.update("jax_compilation_cache_dir", str(home))
            try:
                stack.enter_context(program_cache.turned_on(imported_after or time.time() + 1))
            finally:
                jax.config.update("jax_compilation_cache_dir", None)
            yield

    return entered


def value_of(experiment, data=2.0):
    return sweep(experiment, 1, data=data, progress=False).final("value").item()


def files(tmp_path, kind="mlir"):
    return sorted(tmp_path.glob(f"cache/lowered/*.{kind}"))


def test_a_second_launch_traces_no_program_and_gives_the_same_runs(launch, monkeypatch):
    def results():
        with launch():
            return sweep(TRIALS, 3, data=Points(), progress=False)

    assert_each_equals_the_run_alone(results())
    for module, traced in (
        (batching, "interval"),
        (batching, "generated"),
        (identity, "whole_run"),
    ):
        monkeypatch.setattr(module, traced, lambda *_: pytest.fail("It was traced again."))
    assert_each_equals_the_run_alone(results())


def test_static_values_shapes_and_types_each_get_their_own_program(launch, tmp_path):
    cases = [(3, np.int32(2)), (3.5, np.int32(2)), (3, np.float32(2.5)), (3, np.arange(4.0))]
    for _ in range(2):
        with launch():
            assert [value_of(Scaled(factor), data) for factor, data in cases] == [6, 7, 7.5, 18]
    assert len(files(tmp_path)) == len(files(tmp_path, "json")) == len(cases)


def test_other_numbers_of_seeds_and_trials_get_their_own_programs(launch):
    with launch():
        for rates, seeds in (([0.1], 1), ([0.1], 4), ([0.1, 0.2], 4)):
            trials = grid(NoisyDescent(steps=3), lr=rates)
            results = sweep(trials, seeds, data=Points(), progress=False)
            assert_each_equals_the_run_alone(results, trials)


@pytest.mark.parametrize(
    ("experiment", "value"),
    [(Scaled(lambda: 4), 8), (Scaled(Unhashable(5)), 10), (Unexportable(), -2)],
    ids=["closure", "unhashable", "callback"],
)
def test_a_program_that_cannot_be_kept_still_runs(experiment, value, launch, tmp_path):
    with launch():
        assert value_of(experiment) == value
    assert len(files(tmp_path)) == 0


def test_a_moved_name_of_jax_leaves_the_program_uncached(launch, tmp_path, monkeypatch):
    monkeypatch.setattr(jax.export, "export", lambda function: pytest.fail("It was exported."))
    with launch():
        assert value_of(Scaled(3)) == 6
    assert not files(tmp_path)


def test_an_edited_module_or_another_setting_starts_afresh(launch, tmp_path, monkeypatch):
    source = tmp_path / "library.py"
    source.write_text("a = 1")
    program_cache.sys.modules["library"] = types.SimpleNamespace(__file__=str(source))

    def count_after_a_launch():
        with launch():
            value_of(Scaled())
        return len(files(tmp_path))

    assert [count_after_a_launch(), count_after_a_launch()] == [1, 1]
    source.write_text("a = 2")
    assert count_after_a_launch() == 2
    with jax.default_matmul_precision("highest"):
        assert count_after_a_launch() == 3
    monkeypatch.setenv("FLAX_ANY_SETTING", "1")
    assert count_after_a_launch() == 4


def test_a_rebuilt_zip_or_new_bytecode_starts_afresh(launch, tmp_path, monkeypatch):
    def count_after_a_launch_with(spec):
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        program_cache.sys.modules["library"] = module
        with launch():
            value_of(Scaled())
        return len(files(tmp_path))

    for count in (1, 2):
        with zipfile.ZipFile(tmp_path / "library.zip", "w") as archive:
            archive.writestr("library.py", f"a = {count}")
        spec = zipimport.zipimporter(archive.filename).find_spec("library")
        assert count_after_a_launch_with(spec) == count

    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    (tmp_path / "library.py").write_text("a = 3")
    spec = importlib.util.spec_from_file_location("library", tmp_path / "library.py")
    assert [count_after_a_launch_with(spec) for _ in range(2)] == [3, 3]
    os.remove(spec.cached)
    assert count_after_a_launch_with(spec) == 4


def test_nothing_is_kept_if_a_file_changed_during_the_imports(launch, tmp_path):
    with launch(imported_after=1.0):
        assert value_of(Scaled()) == 2
    assert not files(tmp_path, "*")


@pytest.mark.parametrize("reference", ["mine.py:Mine", "toys:NoisyDescent"])
def test_nothing_is_kept_once_a_users_code_has_run(reference, launch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("Mine = 1")
    with launch():
        named_object(reference)
        assert value_of(Scaled()) == 2
    assert not files(tmp_path, "*")


def test_a_damaged_or_unwritable_cache_costs_time_alone(launch, tmp_path):
    with launch():
        value_of(Scaled(3))
    (path,) = files(tmp_path)
    whole = path.read_bytes()
    for damaged in (b"", whole[:-9], whole[:99] + bytes([whole[99] ^ 1]) + whole[100:]):
        path.write_bytes(damaged)
        with launch():
            assert value_of(Scaled(3)) == 6
        assert path.read_bytes() != damaged
    with launch(home=path / "under a file"):
        assert value_of(Scaled(3)) == 6


def test_the_command_keeps_programs_and_a_script_that_has_loaded_jax_does_not(tmp_path):
    flags = ["linear", "--config=smoke", "--config.problems=example1", "--config.algorithms=erm"]
    options = {"cwd": tmp_path, "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
    script = "import sys, jax; from ood_jax.launch.main import main; main(sys.argv[1:])"
    python("-c", script, *flags, "--workdir=plain", **options)
    assert not files(tmp_path, "*")
    options["MPLCONFIGDIR"] = str(tmp_path / "fonts")  # As on a new machine.
    times = []
    for workdir in ("first", "second"):
        python("-m", "ood_jax.launch", *flags, f"--workdir={workdir}", **options)
        assert_same_summary(tmp_path / workdir, tmp_path / "plain")
        times.append([path.stat().st_mtime_ns for path in files(tmp_path)])
    assert len(times[0]) == 2  # The data's generator, and the training.
    assert times[0] == times[1]
