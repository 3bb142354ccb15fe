"""Finished work is kept, and stale work is never used."""

import errno
import functools
import hashlib
import json
import os
import pathlib
import signal
import time
import zipfile

import jax
import pytest
from commands import PATIENCE, python, started, wait_for
from etils import epath
from toys import TRIALS, Concluding, NoisyDescent, assert_each_equals_the_run_alone, points

from ood_jax.errors import InputError
from ood_jax.sweep import Interrupted, grid, load, records, sweep
from ood_jax.sweep.stages.execute import Execution


@pytest.mark.slow
def test_more_seeds_and_trials_reuse_finished_runs(tmp_path, capsys):
    workdir = tmp_path / "a [b]"
    assert sweep(TRIALS[:2], 2, data=points, workdir=workdir).effort.runs == 4
    assert sweep(TRIALS, 3, data=points, workdir=workdir, chunk_size=2).effort.runs == 5
    assert "Runs already finished: 4 of 9" in capsys.readouterr().err
    assert sweep(TRIALS, 3, data=points, workdir=workdir).effort.runs == 0
    assert_each_equals_the_run_alone(load(workdir))


def test_shards_add_up(tmp_path):
    shards = [sweep(TRIALS, 3, data=points, workdir=tmp_path, shard=(i, 2)) for i in (1, 0)]
    assert [(results.effort.runs, results.missing) for results in shards] == [(4, 5), (5, 0)]
    assert_each_equals_the_run_alone(load(tmp_path))


@pytest.mark.slow
def test_a_record_has_what_the_format_promises(tmp_path):
    sweep(TRIALS[:1], [7], data=points, workdir=tmp_path)
    (record,) = (json.loads(path.read_text()) for path in tmp_path.glob("runs/*.jsonl"))
    assert (record["format_version"], record["seed"], record["status"]) == (1, 7, "ok")
    assert record["steps"] == record["metrics"]["count"] == [10, 20, 25]
    assert record["config"]["experiment"]["lr"] == 0.02
    assert (record["versions"]["jax"], record["device"]) == (jax.__version__, "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("eval_every", [0, 10])
def test_conclusions_are_recorded_at_the_last_step_alone(eval_every, tmp_path):
    trials = grid(Concluding(steps=25, eval_every=eval_every), lr=[0.1, 1.0, -0.1])
    sweep(trials, 2, data=points, workdir=tmp_path, checkpoint_seconds=0)
    results = load(tmp_path)
    assert results.status[:, 0].tolist() == ["ok", "ok", "diverged"]
    assert 0 < results.final("last")[1, 0] < 1
    frame = results.subset(results.trials[:2]).to_frame()
    assert frame["last"].notna().tolist() == (frame["step"] == 25).tolist()
    assert_each_equals_the_run_alone(results.subset(results.trials[:2]), trials[:2])


@pytest.mark.slow
def test_half_written_files_cost_only_their_runs(tmp_path):
    sweep(TRIALS, 2, data=points, workdir=tmp_path)
    (path,) = tmp_path.glob("runs/*.jsonl")
    path.write_bytes(path.read_bytes()[:-40])
    (tmp_path / "runs" / "zeros.jsonl").write_bytes(b"\0" * 100 + b"\n[]\n\xff{\n")
    (tmp_path / "config.json").write_text('{"format_ver')
    assert sweep(TRIALS, 2, data=points, workdir=tmp_path).effort.runs == 1
    assert_each_equals_the_run_alone(load(tmp_path))


@pytest.mark.slow
def test_a_full_disk_is_reported_and_loses_no_earlier_run(tmp_path, monkeypatch):
    sweep(TRIALS, 1, data=points, workdir=tmp_path)
    write = epath.Path.write_bytes

    def run_out_of_space(path, content):
        if path.parent.name != "runs":
            return write(path, content)
        write(path, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(epath.Path, "write_bytes", run_out_of_space)
        with pytest.raises(InputError, match=r"Cannot write .*No space left"):
            sweep(TRIALS, 3, data=points, workdir=tmp_path)
    assert len(list((tmp_path / "runs").iterdir())) == 1
    assert sweep(TRIALS, 3, data=points, workdir=tmp_path).effort.runs == 6
    assert_each_equals_the_run_alone(load(tmp_path))


@pytest.fixture
def intervals(monkeypatch):
    """The (start, stop) of every interval trained. A SIGTERM arrives during the first."""
    seen, timed = [], Execution._timed

    def spy(self, function, *arguments):
        if len(arguments) > 3:
            seen.append(tuple(map(int, arguments[-2:])))
            if len(seen) == 1:
                signal.raise_signal(signal.SIGTERM)
        return timed(self, function, *arguments)

    monkeypatch.setattr(Execution, "_timed", spy)
    return seen


@pytest.fixture
def stopped(intervals, tmp_path):
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(Interrupted) as stop:
        sweep(TRIALS, 2, data=points, workdir=tmp_path)
    assert (stop.value.signal_number, stop.value.results.missing) == (signal.SIGTERM, 6)
    assert signal.getsignal(signal.SIGTERM) is handler
    return tmp_path


@pytest.mark.slow
def test_a_checkpoint_resumes_under_other_chunks_and_more_seeds(stopped, intervals):
    results = sweep(TRIALS, 3, data=points, workdir=stopped, chunk_size=2, checkpoint_seconds=0)
    assert_each_equals_the_run_alone(results)
    # Of the five new chunks, only the two of the new seed start at step 0.
    assert [intervals[1:].count(span) for span in [(0, 10), (10, 20), (20, 25)]] == [2, 5, 5]
    assert not list((stopped / "checkpoints").iterdir())


@pytest.mark.slow
def test_a_checkpoint_of_other_code_resumes_only_if_accepted_and_stays_stale(
    stopped, intervals, monkeypatch
):
    evaluate = NoisyDescent.evaluate
    monkeypatch.setattr(NoisyDescent, "evaluate", lambda *a: evaluate(*a) | {"coin": 2.0})
    again = functools.partial(sweep, TRIALS, 2, data=points, workdir=stopped)
    intervals.clear()
    with pytest.raises(Interrupted):
        again(reuse_stale=True)
    accepted = again(reuse_stale=True)
    assert intervals == [(10, 20), (20, 25)]
    assert (accepted.stale, load(stopped).stale) == (6, 6)
    assert all(r.metrics["coin"][0] < 1 < r.metrics["coin"][1] for r in accepted.records.values())
    fresh = again()
    assert (fresh.stale, fresh.effort.runs) == (0, 6)
    assert all(record.metrics["coin"] == [2, 2, 2] for record in fresh.records.values())


@pytest.mark.slow
def test_a_later_checkpoint_replaces_the_one_that_it_resumed(stopped, intervals):
    intervals.clear()
    with pytest.raises(Interrupted):
        sweep(TRIALS, 2, data=points, workdir=stopped)
    (index,) = stopped.glob("checkpoints/*.json")
    assert json.loads(index.read_text())["step"] == 20
    assert len(list((stopped / "checkpoints").iterdir())) == 2


@pytest.mark.slow
def test_a_run_resumed_under_another_version_names_both(stopped):
    (index,) = stopped.glob("checkpoints/*.json")
    index.write_text(json.dumps(json.loads(index.read_text()) | {"builds": ["0.0.1"]}))
    results = sweep(TRIALS, 2, data=points, workdir=stopped)
    assert results.stale == 0  # The program is the same.
    for record in results.records.values():
        assert record.builds == ["0.0.1", records.versions()["ood_jax"]]


@pytest.mark.slow
def test_the_version_hashes_the_source_in_a_folder_or_a_zip(tmp_path):
    package = pathlib.Path(records.__file__).parents[1]
    paths = sorted(package.rglob("*.py"))
    computing = b"".join(p.read_bytes() for p in paths if package / "analysis" not in p.parents)
    assert records.versions()["ood_jax"].endswith(hashlib.sha256(computing).hexdigest()[:8])
    with zipfile.ZipFile(tmp_path / "library.zip", "w") as archive:
        for path in reversed(paths):
            archive.write(path, path.relative_to(package.parent))
    script = "from ood_jax.sweep import records; print(records.__file__, records.versions())"
    output = python("-c", script, cwd=tmp_path, PYTHONPATH=archive.filename)
    assert "library.zip" in output
    assert records.versions()["ood_jax"] in output


@pytest.mark.slow
def test_a_second_signal_ends_a_chunk_that_never_would(tmp_path):
    script = f"""
import jax
from ood_jax.sweep import sweep
def forever(key):
    return jax.lax.while_loop(lambda x: x < 2, jax.numpy.cos, jax.random.uniform(key))
sweep(forever, 1, workdir={str(tmp_path)!r})
"""
    with started("-c", script, JAX_NUM_CPU_DEVICES="1") as process:
        wait_for(tmp_path, "config.json", process)
        deadline = time.monotonic() + PATIENCE
        while process.poll() is None and time.monotonic() < deadline:
            time.sleep(1)
            process.send_signal(signal.SIGINT)
        assert process.poll() == -signal.SIGINT


@pytest.mark.slow
def test_resuming_warns_of_nothing(stopped, caplog):
    sweep(TRIALS, 2, data=points, workdir=stopped, checkpoint_seconds=0)
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []


@pytest.mark.slow
def test_a_damaged_checkpoint_restarts_its_runs(stopped, intervals, caplog):
    for path in stopped.glob("checkpoints/*/**/*"):
        if path.is_file() and path.parent.name == "d":
            path.write_bytes(path.read_bytes()[:20])
    assert_each_equals_the_run_alone(sweep(TRIALS, 2, data=points, workdir=stopped))
    assert intervals[1] == (0, 10)
    assert "its runs restart" in caplog.text


def test_a_folder_of_something_else_is_left_alone(tmp_path):
    (tmp_path / "config.json").write_text('{"mine": 1}')
    with pytest.raises(InputError, match="would be overwritten"):
        sweep(TRIALS, 1, data=points, workdir=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"mine": 1}']


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="Upgrade ood_jax"):
        load(tmp_path)
