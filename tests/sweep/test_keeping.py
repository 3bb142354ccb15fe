"""Observers' metrics are recorded, and the best evaluations are kept whatever befalls a sweep."""

import json
import pickle
import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from commands import TESTS, loopback_address, output_of, python, started
from etils import epath
from walks import CONTESTS, OBSERVER, Walk, walks

from ood_jax.errors import InputError
from ood_jax.sweep import (
    Interrupted,
    TensorBoard,
    Trial,
    filled,
    load,
    named_leaves,
    run,
    sweep,
)
from ood_jax.sweep.kept import Place, Shelf
from ood_jax.sweep.workdir import Workdir

pytestmark = pytest.mark.slow


def winners(results, contests=("first", "late")):
    """By a plain loop over the records' positions."""
    found = {}
    for seed in results.seeds:
        for name in contests:
            best = -np.inf
            for trial in results.trials:
                record = results.records[f"{trial.id}-{seed}"]
                for step, w in zip(record.steps, record.metrics["w"], strict=True):
                    is_in = record.status == "ok" and (name == "first" or (step > 2 and w[1] > 0))
                    if is_in and (score := w[name == "late"]) > best:
                        best, found[name, seed] = score, (record, step)
    return list(found.values())


def files(workdir):
    return {path.name for path in workdir.glob("models/*.safetensors")}


def assert_kept(results, workdir=None, retrained=None):
    chosen = winners(results)
    assert len(chosen) >= len(results.seeds)
    for record, step in chosen:
        kept = results.kept(record, step)
        assert kept.arrays["walk/w"].tolist() == record.metrics["w"][record.steps.index(step)]
        assert kept.retrained == retrained
    if workdir:
        assert files(workdir) == {f"{record.run_id}-{step}.safetensors" for record, step in chosen}


def stopping_at(step):
    def stop(evaluation):
        if (evaluation.step, evaluation.seed, evaluation.labels["draw"]) == (step, 0, 0):
            signal.raise_signal(signal.SIGTERM)

    return stop


@pytest.mark.parametrize(("every", "chunk_size"), [(1, None), (1, 1), (0, None)])
def test_the_winners_alone_are_kept_and_each_evaluation_is_announced(every, chunk_size, tmp_path):
    seen = []
    options = {"workdir": tmp_path, "chunk_size": chunk_size, "on_evaluation": seen.append}
    results = sweep(walks(every=every), 3, **options)
    assert_kept(load(tmp_path), tmp_path)
    assert (results.effort.retrained, {*results.status.ravel()}) == (0, {"ok"})
    announced = {(one.run_id, one.step): one.metrics for one in seen}
    assert len(seen) == len(announced) == 12 * (6 if every else 1)
    for record in results.records.values():
        ws = record.metrics["w"]
        assert record.metrics["positive"] == [w[1] if w[1] > 0 else None for w in ws]
        assert [announced[record.run_id, step]["w"].tolist() for step in record.steps] == ws


def test_without_a_workdir_the_results_hold_the_winners():
    assert_kept(pickle.loads(pickle.dumps(sweep(walks(), 3))))


def test_without_an_observer_nothing_more_is_recorded_or_kept(tmp_path):
    walk = Walk(steps=2)
    assert [*run(walk, jax.random.key(0))[1]] == ["w"]
    assert sweep(walk, 1, workdir=tmp_path).metric_names == ["w"]
    assert not (tmp_path / "models").exists()
    with pytest.raises(InputError, match="needs an observer"):
        Trial(walk, contests=CONTESTS)
    with pytest.raises(InputError, match="must be a function"):
        sweep(walk, 1, on_evaluation="print")


def test_a_run_that_leads_and_then_diverges_displaces_nothing(tmp_path):
    results = sweep([*walks(1), *walks(1, start=99.0)], 2, workdir=tmp_path, chunk_size=1)
    assert (results.status[:, 0].tolist(), results.effort.retrained) == (["ok", "diverged"], 0)
    assert_kept(results, tmp_path)


def test_a_winner_is_on_disk_before_its_record_and_until_a_better_record_is(tmp_path, monkeypatch):
    add, trials, checked = Workdir.add, walks(6, CONTESTS[:1]), []
    monkeypatch.setattr("ood_jax.sweep.stages.record._SECONDS_BETWEEN_FILES", 0)

    def watched(self, records):
        for known in ([*self.records.values()], [*self.records.values(), *records]):
            if scores := {
                (w[0], r.run_id, s) for r in known for s, w in enumerate(r.metrics["w"], 1)
            }:
                checked.append(self.shelf.has(Place(*max(scores)[1:])))
        add(self, records)

    monkeypatch.setattr(Workdir, "add", watched)
    sweep(trials, 1, workdir=tmp_path, chunk_size=1)
    assert set(checked) == {True}
    assert len(files(tmp_path)) == 1


def test_shards_keep_what_one_launch_would(tmp_path):
    first = sweep(walks(), 3, workdir=tmp_path, shard=(1, 2))
    second = sweep(walks(), 3, workdir=tmp_path, shard=(0, 2))
    assert (first.missing, first.effort.retrained, second.effort.retrained) == (6, 0, 0)
    assert_kept(second, tmp_path)


@pytest.mark.trains
def test_a_killed_sweep_resumes_with_its_best_evaluations(tmp_path):
    python(TESTS / "walks.py", tmp_path, "killed", status=-signal.SIGKILL)
    seen = []
    results = sweep(walks(), 3, workdir=tmp_path, on_evaluation=seen.append)
    assert [one.step for one in seen if (one.seed, one.labels["draw"]) == (1, 2)] == [5, 6]
    assert results.effort.retrained == 0
    assert_kept(results, tmp_path)
    assert results.records == sweep(walks(), 3).records
    assert not list(tmp_path.glob("checkpoints/*"))


def test_hosts_with_their_own_disks_each_end_with_every_winner(tmp_path):
    address, script = loopback_address(), TESTS / "walks.py"
    with (
        started(script, tmp_path / "0", "host", address, 0) as first,
        started(script, tmp_path / "1", "host", address, 1) as second,
    ):
        assert all("retrained=0" in output_of(host) for host in (first, second))
    for disk in tmp_path.iterdir():
        assert_kept(load(disk), disk)


def test_lost_and_damaged_files_are_trained_again_and_checked(tmp_path, caplog):
    sweep(walks(), 3, workdir=tmp_path)
    damaged, *others = sorted(tmp_path.glob("models/*.safetensors"))
    damaged.write_bytes(damaged.read_bytes()[:-1])
    for path in others:
        path.unlink()
    results = sweep(walks(), 3, workdir=tmp_path)
    assert results.effort.runs == 0
    assert results.effort.retrained == len({record.run_id for record, _ in winners(results)})
    assert_kept(results, tmp_path, "same")
    assert not caplog.text

    record, step = winners(results)[0]
    (tmp_path / f"models/{record.run_id}-{step}.safetensors").unlink()
    for path in tmp_path.glob("runs/*.jsonl"):
        first = record.metrics["w"][step - 1][0]
        path.write_text(path.read_text().replace(json.dumps(first), json.dumps(first + 0.01)))
    assert sweep(walks(), 3, workdir=tmp_path).kept(record, step).retrained == "different"
    assert "did not give the recorded metrics" in caplog.text


def test_later_launches_get_their_own_winners_and_delete_none_of_an_earlier_one(tmp_path):
    launches = [walks(2, CONTESTS[:1]), walks(), walks(1), walks(start=1.0)]
    done = [sweep(trials, 3, workdir=tmp_path) for trials in launches]
    assert [results.effort.runs for results in done] == [6, 6, 0, 12]
    assert done[2].effort.retrained > 0
    chosen = winners(done[0], ["first"]) + [one for later in done[1:] for one in winners(later)]
    assert files(tmp_path) == {f"{record.run_id}-{step}.safetensors" for record, step in chosen}
    earlier = load(tmp_path, launch=1)
    assert all(earlier.kept(*one) for one in winners(earlier))


def test_an_observers_version_is_in_the_id_and_stale_runs_need_only_what_it_requires(tmp_path):
    plain = walks(contests=(), observer=None)
    sweep(plain, 1, workdir=tmp_path)
    options = {"workdir": tmp_path, "reuse_stale": True}
    stale = sweep(walks(contests=CONTESTS[:1]), 1, **options)
    assert (stale.effort.runs, stale.effort.retrained, stale.stale) == (0, 1, 4)
    assert stale.kept(*winners(stale, ["first"])[0]).retrained == "same"
    demanding = OBSERVER._replace(required=("positive",))
    assert sweep(walks(observer=demanding), 1, **options).effort.runs == 4
    assert (
        sweep(walks(observer=demanding._replace(version="2")), 1, workdir=tmp_path).effort.runs == 4
    )


def test_a_stale_checkpoint_without_the_observers_metrics_resumes(tmp_path):
    with pytest.raises(Interrupted):
        sweep(walks(1, (), None), 1, workdir=tmp_path, on_evaluation=stopping_at(3))
    results = sweep(walks(1, CONTESTS[:1], start=0.0), 1, workdir=tmp_path, reuse_stale=True)
    ((record, step),) = winners(results, ["first"])
    later = [w[1] if w[1] > 0 else None for w in record.metrics["w"][3:]]
    assert record.metrics["positive"] == [None] * 3 + later
    assert results.kept(record, step).arrays["walk/w"].tolist() == record.metrics["w"][step - 1]


def test_a_file_holds_every_kind_of_array_and_names_its_format(tmp_path):
    tree = {
        "half": jnp.arange(6, dtype=jnp.bfloat16).reshape(2, 3),
        "rest": (jnp.array(True), jnp.zeros((0, 2)), jnp.int8(-3), None),
        "key": jax.random.key(5),
    }
    shelf, place = Shelf(epath.Path(tmp_path)), Place("a-0", 3)
    shelf.write(place, named_leaves(tree))
    restored = filled(jax.eval_shape(lambda: tree), shelf.read(place).arrays)
    same = jax.tree.map(lambda a, b: a.dtype == b.dtype and (a == b).all(), tree, restored)
    assert jax.tree.all(same)
    assert [*shelf.read(place, "h").arrays] == ["half"]
    with safetensors.safe_open(tmp_path / place.name, "numpy") as file:
        assert (file.get_tensor("rest/2"), file.metadata()["format_version"]) == (-3, "1")
    with pytest.raises(InputError, match="lack other"):
        filled({"other": 1.0}, shelf.read(place).arrays)
    shelf.put(place, safetensors.numpy.save({}, {"format_version": "2"}))
    with pytest.raises(InputError, match="Upgrade ood_jax"):
        shelf.read(place)


def test_tensorboard_can_read_each_evaluation_while_the_sweep_runs(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    board, seen = TensorBoard(tmp_path), []

    def write_and_read(evaluation):
        board(evaluation._replace(labels={"name": "../a b"}))
        (folder,) = tmp_path.iterdir()
        assert folder.name.startswith("name=.._a_b,seed=0,")
        seen.append(EventAccumulator(str(folder)).Reload().Scalars("w/1"))

    (record,) = sweep(walks(1), 1, on_evaluation=write_and_read).records.values()
    assert [len(events) for events in seen] == [1, 2, 3, 4, 5, 6]
    expected = [(step, w[1]) for step, w in enumerate(record.metrics["w"], 1)]
    assert [(event.step, event.value) for event in seen[-1]] == expected
