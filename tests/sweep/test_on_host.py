"""Experiments that are not traced, in the engine that runs those which are."""

import os
import signal

import jax
import numpy as np
import pytest
from flax import struct

from ood_jax import sweep
from ood_jax.errors import InputError
from ood_jax.sweep import Contest, HostExperiment, Observer, Trial, Unrecorded

CALLS = []
STATE = {}


@pytest.fixture(autouse=True)
def _fresh():
    CALLS.clear()
    STATE.clear()


class Quantile(HostExperiment):
    level: float = 0.5
    method: str = struct.field(pytree_node=False, default="linear")

    def code(self):
        return STATE.get("code", "a")

    def libraries(self):
        return {"numbers": STATE.get("version", "1")}

    def metric_shapes(self, data):
        return {"value": ()}

    def init(self, key, data):
        CALLS.append(self.level)
        if len(CALLS) == STATE.get("signal_at"):
            os.kill(os.getpid(), signal.SIGTERM)
        return np.quantile(np.asarray(data, float), self.level, method=self.method)

    def evaluate(self, key, state, data):
        return {"value": state, "exact": Unrecorded(np.array(state / 3))}


def noise(key):
    return jax.random.normal(key, (9,))


def run(workdir=None, levels=(0.25, 0.75), seeds=2, **options):
    trials = sweep.grid(Quantile(), level=list(levels))
    return sweep.sweep(trials, seeds, data=noise, workdir=workdir, progress=False, **options)


@pytest.mark.slow
def test_host_runs_get_the_data_of_traced_runs_and_equal_run():
    traced = sweep.grid(lambda key, data: {"value": data.max()})
    trials = [*sweep.grid(Quantile(), level=[1.0, 0.3]), *traced]
    values = sweep.sweep(trials, 3, data=noise, progress=False).final("value")
    np.testing.assert_array_equal(values[0], values[2])
    assert len(set(values[0])) == 3
    alone = sweep.run(Quantile(0.3), jax.random.key(2), noise)[1]
    assert values[1, 2] == pytest.approx(alone["value"][0])


def test_an_id_covers_values_settings_code_library_and_data():
    def id_of(*experiments, data=(1.0, 2.0)):
        return sweep.sweep(experiments, 1, data=np.array(data), progress=False).trials[-1].id

    ids = [id_of(Quantile()), id_of(Quantile(0.1)), id_of(Quantile(method="lower"))]
    assert id_of(Quantile(0.1), Quantile()) == ids[0]
    ids.append(id_of(Quantile(), data=(1.0, 3.0)))
    for change in ({"code": "b"}, {"version": "2"}):
        STATE.update(change)
        ids.append(id_of(Quantile()))
    assert len(set(ids)) == 6


@pytest.mark.slow
def test_an_id_covers_the_code_of_the_generator():
    scale = 1.0

    def scaled(key):
        return scale * noise(key)

    first = sweep.sweep(Quantile(), 1, data=scaled, progress=False)
    scale = 2.0
    second = sweep.sweep(Quantile(), 1, data=scaled, progress=False)
    assert first.trials != second.trials
    assert second.final("value") == pytest.approx(2 * first.final("value"))


@pytest.mark.slow
def test_shards_divide_the_runs_and_nothing_is_repeated(tmp_path):
    assert run(tmp_path, shard=(0, 2)).missing == 2
    plan = sweep.dry_run(
        sweep.grid(Quantile(), level=[0.25, 0.75]), 2, data=noise, workdir=tmp_path
    )
    assert "2 finished, 2 to do here" in plan
    assert "On the host, one at a time: 2" in plan
    assert run(tmp_path, shard=(1, 2)).missing == 0
    assert run(tmp_path).effort.runs == 0
    assert len(CALLS) == 4
    np.testing.assert_array_equal(sweep.load(tmp_path).final("value"), run().final("value"))


@pytest.mark.slow
def test_a_signal_stops_after_the_run_that_is_under_way(tmp_path):
    STATE["signal_at"] = 1
    with pytest.raises(sweep.Interrupted) as stopped:
        run(tmp_path)
    assert stopped.value.results.missing == 3
    assert run(tmp_path).effort.runs == 3


@pytest.mark.slow
def test_runs_of_another_version_are_stale(tmp_path, caplog):
    (record, *_) = run(tmp_path, seeds=1).records.values()
    assert (record.versions["numbers"], record.device) == ("1", "cpu")
    STATE["version"] = "2"
    results = run(tmp_path, reuse_stale=True)
    assert (results.stale, results.effort.runs) == (2, 2)
    STATE["version"] = "3"
    assert run(tmp_path).effort.runs == 4
    assert "numbers 1 then, 3 now" in caplog.text


def test_the_winner_is_kept_in_full_precision_and_made_again_if_lost(tmp_path):
    contests = [Contest("highest", lambda metrics: metrics["value"])]
    trials = [Trial(Quantile(q), None, {"q": q}, Observer("v"), contests) for q in (0.0, 1.0, 0.5)]
    seen = []
    for _ in range(2):
        results = sweep.sweep(
            trials, 1, data=np.array([0.0, 1.0]), workdir=tmp_path, on_evaluation=seen.append
        )
        best = results.records[f"{results.trials[1].id}-0"]
        assert results.kept(best, 1).arrays["exact"] == 1 / 3
        (path,) = (tmp_path / "models").glob("*.safetensors")
        path.unlink()
    assert CALLS == [0.0, 1.0, 0.5, 1.0]
    assert [(one.labels["q"], one.metrics["value"]) for one in seen] == [(q, q) for q in CALLS[:3]]


def test_a_metric_that_is_not_finite_is_a_divergence():
    results = sweep.sweep(Quantile(), 1, data=np.array([np.nan, 1.0]), progress=False)
    assert results.status.tolist() == [["diverged"]]


def test_metrics_must_have_the_shapes_that_were_declared():
    class Wrong(Quantile):
        def metric_shapes(self, data):
            return {"value": (2,)}

    with pytest.raises(InputError, match="other shapes"):
        sweep.sweep(Wrong(), 1, data=np.ones(2), progress=False)
