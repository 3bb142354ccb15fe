"""Workdirs in a bucket, with the real gcsfs, tensorstore and Orbax against a mock on loopback."""

import concurrent.futures
import io
import itertools
import signal
import threading
import uuid

import gcs
import numpy as np
import pandas as pd
import pytest
from walks import walks

from ood_jax import files
from ood_jax.analysis import sweep_report, write_report
from ood_jax.errors import InputError
from ood_jax.launch.main import main
from ood_jax.studies.shared import study
from ood_jax.sweep import Interrupted, TensorBoard, grid, load, sweep
from ood_jax.sweep.records import PlannedTrial
from ood_jax.sweep.workdir import Workdir

pytestmark = pytest.mark.slow

TRIALS = grid(lambda key, x: x, x=[1.0, 2.0])


@pytest.fixture(scope="module")
def _server():
    # One for the module, as tensorstore reads its address once.
    with gcs.served() as storage, pytest.MonkeyPatch.context() as patch:
        for name, value in gcs.variables(storage.address).items():
            patch.setenv(name, value)
        yield storage


@pytest.fixture
def storage(_server, monkeypatch):
    """The mock, with the `workdir` of this test, and its `prefix` in the names of objects."""
    monkeypatch.setattr("ood_jax.launch.runtime.configure", lambda: None)
    _server.prefix = f"{uuid.uuid4().hex}/"
    _server.workdir = f"gs://{gcs.BUCKET}/{_server.prefix}".rstrip("/")
    _server.fault = lambda *_: None
    return _server


@pytest.fixture
def _impatient(storage, monkeypatch):
    """gcsfs gives up at once, as it otherwise does after half a minute."""
    monkeypatch.setattr("gcsfs.retry.is_retriable", lambda error: False)


def upload(storage, folder, *patterns):
    """Puts files in the workdir as another machine would, unseen by this one's gcsfs."""
    for path in (path for pattern in patterns for path in folder.glob(pattern) if path.is_file()):
        storage.put(f"{storage.prefix}{path.relative_to(folder)}", path.read_bytes())


def test_a_stopped_sweep_resumes_from_its_checkpoint_and_keeps_the_winners(storage, tmp_path):
    def stop(evaluation):
        if (evaluation.seed, evaluation.labels["draw"], evaluation.step) == (0, 0, 3):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(Interrupted):
        sweep(walks(2), 2, workdir=storage.workdir, on_evaluation=stop)
    assert any("manifest.ocdbt" in name for name in storage.names(f"{storage.prefix}checkpoints"))
    board = TensorBoard(f"{storage.workdir}/tensorboard")
    assert sweep(walks(2), 2, workdir=storage.workdir, on_evaluation=board).effort.retrained == 0
    steps = [int(name[-10:]) for name in storage.names(f"{storage.prefix}tensorboard")]
    assert sorted(steps) == sorted([4, 5, 6] * 4)
    assert not storage.names(f"{storage.prefix}checkpoints")
    assert load(storage.workdir).records == sweep(walks(2), 2, workdir=tmp_path).records
    kept = {name: storage.objects[f"{storage.prefix}models/{name}"] for name in _kept(storage)}
    assert kept.keys() == {path.name for path in tmp_path.glob("models/*.safetensors")} != set()
    there, here = load(storage.workdir), load(tmp_path)
    for place in here.shelf.places():
        record = here.records[place.run_id]
        np.testing.assert_equal(there.kept(record, place.step), here.kept(record, place.step))


def _kept(storage):
    return {name for name in storage.names(f"{storage.prefix}models/") if "/" not in name}


def test_what_another_machine_writes_is_seen(storage, tmp_path):
    sweep(TRIALS, 1, workdir=tmp_path, shard=(1, 2))
    assert sweep(TRIALS, 1, workdir=storage.workdir, shard=(0, 2)).missing == 1
    assert load(storage.workdir).missing == 1
    upload(storage, tmp_path, "runs/*")
    assert load(storage.workdir).final("value").tolist() == [[1.0], [2.0]]


@pytest.mark.usefixtures("_impatient")
def test_simultaneous_launches_all_start(storage):
    trials, together = [PlannedTrial("a", {})], threading.Barrier(32)

    def launch(_):
        together.wait()
        return Workdir(storage.workdir).claim(trials, [0], {})

    writes, pair = itertools.count(), threading.Barrier(2)

    def collide(method, name):
        if method == "WRITE" and name.endswith("config.json") and next(writes) < 2:
            pair.wait(60)

    storage.fault = collide
    with concurrent.futures.ThreadPoolExecutor(32) as pool:
        manifests = [*pool.map(launch, range(32))]
    assert f"{storage.prefix}config.json" in storage.throttled
    assert manifests == [Workdir(storage.workdir).read_manifest()] * 32
    assert storage.names(storage.prefix) == {"config.json", ".written/cleared"}
    before = len(storage.writes), len(storage.throttled)
    Workdir(storage.workdir).claim(trials, [0], {})
    assert (len(storage.writes), len(storage.throttled)) == before


@pytest.mark.usefixtures("_impatient")
def test_a_write_that_comes_too_soon_waits_its_turn(storage):
    for text in ("first", "second"):
        files.write_atomically(f"{storage.workdir}/table.md", text)
        assert storage.objects[f"{storage.prefix}table.md"] == text.encode()


def test_a_file_that_is_replaced_while_it_is_read_is_still_there(storage):
    manifest = Workdir(storage.workdir).claim([PlannedTrial("a", {})], [0], {})
    name, requests = f"{storage.prefix}config.json", []

    def replace(method, asked):
        requests.append(asked)
        if asked == name and requests.count(name) == 2:  # After its size, before its content.
            storage.put(name, storage.objects[name])

    storage.fault = replace
    assert Workdir(storage.workdir).read_manifest() == manifest


def test_a_users_file_is_set_aside_and_an_earlier_report_is_kept(storage):
    write_report(sweep_report(sweep(TRIALS, 1, workdir=storage.workdir)), storage.workdir)
    summary = storage.objects[f"{storage.prefix}summary.csv"]
    storage.put(f"{storage.prefix}table.md", b"mine")
    write_report(sweep_report(sweep(TRIALS[:1], 1, workdir=storage.workdir)), storage.workdir)
    assert storage.objects[f"{storage.prefix}set_aside/1/table.md"] == b"mine"
    assert storage.objects[f"{storage.prefix}launches/1/summary.csv"] == summary
    assert len(load(storage.workdir, launch=1).records) == 2


@pytest.mark.usefixtures("_impatient")
@pytest.mark.parametrize(
    ("method", "name", "status", "message"),
    [
        ("GET", "", 401, "Cannot (read|write) gs://.*Unauthorized"),
        ("GET", "runs/", 503, "Cannot read gs://.*/runs.*Service Unavailable"),
        ("GET", "runs/", 403, "Cannot read gs://.*/runs.*Forbidden"),
        ("GET", ".jsonl", 500, r"Cannot read gs://.*\.jsonl"),
        ("WRITE", ".jsonl", 429, r"Cannot write gs://.*\.jsonl.*Too Many Requests"),
        ("WRITE", "config.json", 403, r"Cannot write gs://.*config\.json.*Forbidden"),
    ],
)
def test_a_bucket_that_refuses_gives_a_message(method, name, status, message, storage, monkeypatch):
    monkeypatch.setattr(files, "_PAUSES", (0, 0))
    sweep(TRIALS, 1, workdir=storage.workdir)
    storage.grow_old()
    storage.fault = lambda *asked: status if asked[0] == method and asked[1].endswith(name) else 0
    with pytest.raises(InputError, match=message):
        sweep(TRIALS, 2, workdir=storage.workdir)
    storage.fault = lambda *_: None
    storage.grow_old()
    assert sweep(TRIALS, 2, workdir=storage.workdir).effort.runs == 2


def test_a_bucket_that_does_not_exist_is_named(storage):
    with pytest.raises(InputError, match="Cannot write gs://misspelt/"):
        sweep(TRIALS, 1, workdir="gs://misspelt/sweep")


def test_a_study_in_shards_with_its_report_and_predictions(storage, tmp_path, monkeypatch, capsys):
    x = np.random.default_rng(0).normal(size=120)
    table = pd.DataFrame({"x": x, "y": (x > 0).astype(int), "site": [*"abc"] * 40})
    table.to_csv(rows := tmp_path / "rows.csv", index=False)
    settings = f"data={rows} label=y env=site test_envs=c algorithms=erm model=linear draws=1"
    flags = [f"--config.{pair}" for pair in f"{settings} seeds=2 steps=20 eval_every=10".split()]
    command, disk = ["domains", "--config=smoke", *flags], tmp_path / "disk"
    main([*command, f"--workdir={disk}", "--shard=0/2"])
    first = {path.name for path in disk.glob("runs/*")}
    main([*command, f"--workdir={disk}", "--shard=1/2"])
    for name in first:
        (disk / "runs" / name).unlink()

    def late(report, workdir):
        """The other shard ends, with the whole report, just as this one writes its partial one."""
        if report.results.missing:
            upload(storage, disk, "*", "runs/*", "models/*", ".written/*")
        write_report(report, workdir)

    monkeypatch.setattr(study, "write_report", late)
    main([*command, f"--workdir={storage.workdir}", "--shard=0/2"])
    summary = (disk / "summary.csv").read_bytes()
    assert storage.objects.pop(f"{storage.prefix}summary.csv") == summary
    main(["report", storage.workdir])
    assert storage.objects[f"{storage.prefix}summary.csv"] == summary
    assert not storage.names(f"{storage.prefix}set_aside")

    capsys.readouterr()
    main(["predict", storage.workdir, str(rows), "--seed=0"])
    from_bucket = capsys.readouterr().out
    main(["predict", str(disk), str(rows), "--seed=0"])
    assert from_bucket == capsys.readouterr().out
    assert len(pd.read_csv(io.StringIO(from_bucket))) == 120
