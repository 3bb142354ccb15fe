"""Successive halving, on runs whose scores are read from a table."""

import os
import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ood_jax.analysis.sweeps import sweep_report
from ood_jax.errors import InputError
from ood_jax.sweep import Experiment, Interrupted, Race, Trial, repeat, run, sweep
from ood_jax.sweep.races import rungs_of, survivors

STEPS, RUNGS = 16, (2, 4, 8)


class Walk(Experiment):
    """Its score is a random walk, which differs by seed, plus a curve of its own."""

    curve: jax.Array
    number: int

    def init(self, key, data):
        return jnp.zeros((), int), jnp.zeros(())

    def advance(self, key, state, data, start, stop):
        def step(key, old):
            return old[0] + 1, old[1] + jax.random.normal(jax.random.fold_in(key, self.number))

        return repeat(step, key, state, start, stop)

    def evaluate(self, key, state, data):
        return {"score": state[1] + self.curve[state[0] - 1]}


def score(metrics):
    return metrics["score"]


def racing(curves, afters=None, steps=STEPS):
    afters = [0] * len(curves) if afters is None else afters
    return [
        Trial(
            Walk(np.float32(curve), number, steps=steps, eval_every=1),
            race=Race("all", score, 1, after),
        )
        for number, (curve, after) in enumerate(zip(curves, afters, strict=True))
    ]


@jax.jit
def whole(experiment, seed):
    return run(experiment, jax.random.key(seed))[1]["score"]


def last_steps_by_hand(scores, afters):
    last, alive = [STEPS] * len(scores), list(range(len(scores)))
    for rung in RUNGS:
        ranked = [i for i in alive if rung >= afters[i] + 1]
        diverged = {i for i in alive if np.isnan(scores[i][:rung]).any()}
        best = {i: -np.inf if i in diverged else scores[i][afters[i] : rung].max() for i in ranked}
        ranked.sort(key=lambda i: (-best[i], i))
        for loser in diverged | {*ranked[max((len(ranked) + 1) // 2, 2) :]}:
            last[loser] = rung
            alive.remove(loser)
    return last


def check(results, trials):
    for seed in results.seeds:
        scores = [np.array(whole(trial.experiment, seed)) for trial in trials]
        expected = last_steps_by_hand(scores, [trial.race.after for trial in trials])
        for planned, own, last in zip(results.trials, scores, expected, strict=True):
            record = results.records[f"{planned.id}-{seed}"]
            assert record.steps == list(range(1, last + 1))
            sound = "ok" if last == STEPS else "dropped"
            assert record.status == ("diverged" if np.isnan(own[:last]).any() else sound)
            found = np.array(record.metrics["score"], float)
            np.testing.assert_allclose(found, own[:last], atol=1e-5)


def curves_of(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, STEPS))


def test_twenty_draws_take_under_a_third_of_the_steps():
    trials = racing(curves_of(20))
    results = sweep(trials, seeds=3, progress=False)
    check(results, trials)
    assert (results.status == "ok").sum(axis=0).tolist() == [3, 3, 3]
    assert sum(one.steps[-1] for one in results.records.values()) <= 3 * 20 * STEPS / 3


@pytest.mark.slow
@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([0, 0, 1, 3, 7, 12]), min_size=5, max_size=12), st.integers(0, 99))
def test_warm_ups_are_waited_for_and_not_scored(afters, seed):
    curves = curves_of(len(afters), seed)
    for curve, after in zip(curves, afters, strict=True):
        curve[:after] += 100
    curves[:2, 0], curves[:2, 1:] = 50, np.nan  # They lead, and then diverge.
    trials = racing(curves, afters)
    check(sweep(trials, seeds=2, progress=False), trials)


@pytest.mark.slow
@pytest.mark.parametrize("evaluations", [30, 100, 170])
@pytest.mark.parametrize("how", ["signal", "crash"])
def test_a_stopped_race_drops_the_same_runs(tmp_path, how, evaluations):
    trials, seen = racing(curves_of(12)), []

    def stop(evaluation):
        seen.append(evaluation)
        if len(seen) == evaluations:
            if how == "crash":
                raise ZeroDivisionError
            os.kill(os.getpid(), signal.SIGTERM)

    options = {"workdir": tmp_path, "progress": False, "on_evaluation": stop}
    with pytest.raises((Interrupted, ZeroDivisionError)):
        sweep(trials, 3, checkpoint_seconds=0.3 if how == "crash" else 60, **options)
    results = sweep(trials, 3, **options)
    check(results, trials)
    if how == "signal":
        assert len(seen) == sum(len(one.steps) for one in results.records.values())
    assert not list(tmp_path.glob("checkpoints/*.json"))


@pytest.mark.slow
def test_shards_keep_a_race_together_and_other_trials_train_in_full(tmp_path):
    trials = racing(curves_of(8))
    alone = Trial(trials[0].experiment)
    for shard in range(2):
        results = sweep([*trials, alone], 3, workdir=tmp_path, shard=(shard, 2), progress=False)
    check(results.subset(results.trials[:-1]), trials)
    assert results.status[-1].tolist() == ["ok"] * 3


@pytest.mark.slow
@pytest.mark.parametrize("reuse_stale", [False, True])
def test_a_dropped_run_never_stands_in_for_another_search(tmp_path, reuse_stale):
    trials = racing(curves_of(8))
    options = {"workdir": tmp_path, "progress": False, "reuse_stale": reuse_stale}
    sweep(trials, 1, **options)
    check(sweep(trials[2:], 1, **options), trials[2:])
    in_full = sweep([Trial(one.experiment) for one in trials], 1, **options)
    assert (in_full.status == "ok").all()


def test_a_report_gives_no_mean_of_the_seeds_that_a_trial_survived():
    results = sweep(racing(curves_of(8)), seeds=6, progress=False)
    report, is_whole = sweep_report(results), (results.status == "ok").all(axis=1)
    assert ((results.status == "ok").any(axis=1) & ~is_whole).any()
    assert report.data["summary"]["trial"].tolist() == np.flatnonzero(is_whole).tolist()
    assert all("dropped on" in cell for cell in report.tables[0].cells["score"][~is_whole])


def test_rivals_must_evaluate_at_the_same_steps():
    with pytest.raises(InputError, match="same steps"):
        sweep([*racing(curves_of(1)), *racing(curves_of(1), steps=8)], 1, progress=False)


def test_rungs_are_evaluations():
    assert rungs_of(range(100, 1001, 100)) == [100, 200, 500]
    assert rungs_of([300, 600, 900]) == [300]
    assert rungs_of([10]) == []
    assert [survivors(count) for count in (0, 1, 2, 3, 5)] == [0, 1, 2, 2, 3]
