import contextlib
import dataclasses
import os
import runpy

import numpy as np
import pytest
from commands import TESTS, python

from ood_jax.data import Dataset, tinted_digits
from ood_jax.launch import commands, runtime
from ood_jax.launch import main as launcher
from ood_jax.launch.flags import FLAGS, parse
from ood_jax.launch.settings import named_configs, resolve
from ood_jax.studies import STUDIES, linear


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # JAX may have started in this process, after which its devices are fixed.
    monkeypatch.setattr(runtime, "configure", runtime.cluster.join)


def config_of(*arguments):
    _, overrides = parse(list(arguments), [])
    return resolve(linear.STUDY, FLAGS.config, overrides)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("linaer", "Did you mean 'linear'?"),
        ("linear --config=quik", "Did you mean 'quick'?"),
        ("linear --config=mine.py", "no config file mine.py"),
        ("linear --config=mine.yaml", "must be a FILE.py"),
        ("linear --config.checkpoint_seconds=-1", "checkpoint_seconds"),
        ("linear --config.seed=3", "Did you mean 'seeds'?"),
        ("linear --seeds=3", "Did you mean --config.seeds?"),
        ("linear --workdri=x", "Did you mean '--workdir'?"),
        ("linear --config.algorithms=erm,irm", "Unknown algorithm 'irm'"),
        ("linear --config.algorithms=erm, iga", "Unexpected 'iga'"),
        ("linear --config.algorithms=", "algorithms needs at least one"),
        ("linear --config.problems=example4", "Unknown problem"),
        ("linear --config.problems=example1 --config.algorithms=isr_mean", "class labels"),
        ("linear --config.seeds=0", "seeds must be a whole number of at least 1"),
        ("linear --config.seeds=2.5", "seeds must be a whole number"),
        ("linear --config.seeds=1e9", "the limit"),
        ("linear --config.steps=1e10", "steps must be at most"),
        ("linear --config.steps=1e9 --config.eval_every=1", "evaluations"),
        ("linear --config.dim_spu=-1", "dim_spu must be a whole number of at least 0"),
        ("linear --config.n_samples=10,000", "without separators"),
        ("linear --config.n_samples=1,500", "without separators"),
        ("linear --config.effects_per_env=maybe", "true or false"),
        ("linear --config.selection=test", "Unknown selection"),
        ("linear --config.chunk_size=-4", "chunk_size"),
        (
            "linear --config=smoke --config.draws=1 --config.memory_gb=1e-6",
            "One run needs at least",
        ),
        ("linear --shard=1", "0/4"),
        ("linear --shard=4/4", "no shard 4/4"),
        ("linear --cpu_devices=0", "cpu_devices"),
        ("linear --process_id=0", "go together"),
        ("linear --coordinator=127.0.0.1:9", "go together"),
        ("linear --coordinator=nowhere --process_id=0 --process_count=2", "HOST:PORT"),
        ("linear --workdir=/dev/null/results", "Cannot write /dev/null/results"),
        ("linear --workdir=/dev/null/results --dry_run", "Cannot write /dev/null/results"),
        ("dro --config.draws=5", "Unknown config field 'draws'"),
        ("difficulty --config.draws=2", "Unknown config field 'draws'"),
        ("report .", "not a workdir"),
        ("report", "takes one workdir"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(arguments, message, capsys, tmp_path):
    with pytest.raises(SystemExit, match="2"):
        launcher.main(arguments.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_buckets_error_gets_one_message_wherever_it_is_raised(monkeypatch, capsys):
    from gcsfs.retry import HttpError

    def refused():
        raise HttpError({"code": 429, "message": "Too many requests"})

    monkeypatch.setattr(runtime, "configure", refused)
    with pytest.raises(SystemExit, match="2"):
        launcher.main(["linear"])
    (line,) = capsys.readouterr().err.splitlines()
    assert "A request to the bucket failed: Too many requests" in line


def test_flags_as_people_type_them():
    clean = config_of("--config=smoke", "--config.algorithms=erm,iga", "--config.n_samples=10000")
    assert clean == config_of(
        "--config", "Smoke", "--config.Algorithms", "ERM, IGA,", "--config.n-samples=1e4"
    )
    assert clean == config_of(
        "--config.algorithms=('erm','iga','erm')", "--config.n_samples=10_000", "--CONFIG=SMOKE"
    )
    assert config_of("--config.effects_per_env", "--config.n_envs=2,6").effects_per_env


def test_a_config_file_builds_on_ours(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from ood_jax.configs.linear import smoke\n"
        "def get_config():\n"
        "    config = smoke.get_config()\n"
        "    config.n_envs = [2, 4]\n"
        "    return config\n"
    )
    expected = dataclasses.replace(config_of("--config=smoke"), n_envs=(2, 4), seeds=9)
    assert config_of("--config=mine.py", "--config.seeds=9") == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "must define get_config"),
        ("def get_config():\n    return oops", "at line 2: NameError"),
        ("def get_config(:", "SyntaxError"),
        ("def get_config():\n    return {'step': 3}", "Did you mean 'steps'"),
    ],
)
def test_a_faulty_config_file(source, message, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(SystemExit, match="2"):
        launcher.main(["linear", "--config=mine.py"])
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_a_config_file_may_use_jax_and_return_a_config(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import jax.numpy as jnp\n"
        "from ood_jax.studies import linear\n"
        "def get_config():\n"
        "    seeds = int(jnp.ones(3).sum())\n"
        "    return linear.Config(problems='example1', algorithms='erm', seeds=seeds)\n"
    )
    arguments = [
        "-m",
        "ood_jax.launch",
        "linear",
        "--config=mine.py",
        "--cpu_devices=3",
        "--dry_run",
    ]
    assert "20 settings by 3 seeds" in python(*arguments)


def test_help_lists_studies_configs_and_fields(capsys):
    launcher.main(["--help"])
    text = capsys.readouterr().out
    for study in STUDIES.values():
        fields = [field.name for field in dataclasses.fields(study.config_type)]
        assert all(name in text for name in [study.name, *named_configs(study), *fields])


def test_help_is_current():
    written = (TESTS.parent / "launch/help.txt").read_text()
    generator = runpy.run_path(str(TESTS.parent / "tools/help_text.py"))
    assert written == generator["help_text"](), "Run `make docs`."


def test_a_studys_help_leaves_out_the_others_and_loads_no_jax():
    script = """
import sys
from ood_jax.launch.main import main
main(["Games", "--help"])
assert not {"jax", "numpy"} & set(sys.modules)
"""
    text = python("-c", script)
    assert all(part in text for part in ("Usage:", "--workdir", "--config.vocab_size"))
    assert "Study linear" not in text


@pytest.mark.slow
@pytest.mark.parametrize("study", STUDIES.values(), ids=STUDIES)
def test_every_config_resolves(study):
    assert {"smoke", "quick"} <= named_configs(study).keys()
    digits = Dataset.from_arrays(np.zeros((60_000, 28, 28), np.uint8), np.arange(60_000) % 10)
    for name in named_configs(study):
        config = resolve(study, name, {})
        if study.name in ("games", "continual"):  # Their own tests plan every config.
            continue
        if getattr(config, "data", None) == "mnist":
            config = dataclasses.replace(config, data=digits)
        if study.name == "vision":  # Its tests build every model, which is slow.
            task, small = config.task, {"images": 200, "models": "cnn"}
            small |= {"variants": "iid"} if task == "synbols" else {}
            config = dataclasses.replace(config, **small, made_up_digits=task == "multi_mnist")
        if getattr(config, "backbone", None):  # Neither a download nor a user's images.
            stand_ins = {"data": tinted_digits(), "backbone": "random", "image_size": 32}
            if study.name == "difficulty":
                stand_ins |= {"expects": None, "metric": "accuracy"}
            config = dataclasses.replace(config, **stand_ins)
        assert study.trials(config) or study.name == "rank"


@pytest.mark.slow
def test_the_script_runs_caches_and_reports_what_is_missing(tmp_path, capsys):
    script = [TESTS.parent / "launch" / "linear.py", "--config=smoke", "--config.problems=example1"]
    assert "Compilations: 3" in python(*script, "--dry_run")
    assert not list(tmp_path.iterdir())
    python(*script, "--shard=0/2", XDG_CACHE_HOME=str(tmp_path / "cache"))
    assert list((tmp_path / "cache" / "ood_jax").iterdir())
    (tmp_path / "results/linear-smoke/report.html").unlink()
    launcher.main(["report", "results/linear-smoke"])
    for text in (
        capsys.readouterr().out,
        (tmp_path / "results/linear-smoke/report.html").read_text(),
    ):
        assert "6 of 12 runs are missing" in text
        assert "erm 2, irm_v1 2, oracle 2" in text
        assert "(1 of 2 seeds)" in text


@pytest.mark.slow
def test_importing_changes_nothing_in_jax_or_absl():
    script = """
import importlib, pkgutil
import chex, flax, jax, optax, tensorflow_datasets
from absl import flags
from jax._src import xla_bridge
settings, names = dict(jax.config.values), set(flags.FLAGS)
import ood_jax, ood_jax.launch.main
for module in pkgutil.walk_packages(ood_jax.__path__, "ood_jax."):
    importlib.import_module(module.name)
new_flags = set(flags.FLAGS) - names
print(xla_bridge.backends_are_initialized(), settings == jax.config.values, new_flags)
"""
    assert python("-c", script).strip() == "False True set()"


def test_a_reader_that_stops_early_gets_no_traceback(monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe:
        monkeypatch.setattr(commands, "_run", lambda *_: print("a row", flush=True))
        with contextlib.redirect_stdout(pipe), pytest.raises(SystemExit) as stop:
            launcher.main(["linear"])
    assert stop.value.code == 1
