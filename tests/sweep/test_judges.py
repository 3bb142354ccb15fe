"""A run whose best step other runs decide is kept without being trained twice."""

import signal

import pytest
from commands import TESTS, python
from walks import judged_walks

from ood_jax.sweep import sweep

pytestmark = pytest.mark.slow


def assert_kept(results, workdir, retrained=None):
    """The winners by a plain loop have files, and nothing else has."""
    ids, names = {trial.labels["draw"]: trial.id for trial in results.trials}, set()
    for seed in results.seeds:
        candidates = []
        for draw in range(3):
            own, *judges = (results.records[f"{ids[draw + n]}-{seed}"] for n in (0, 10, 20))
            if all(record.status == "ok" for record in (own, *judges)):
                for step in range(2, 7):
                    score = sum(judge.metrics["w"][step - 1][0] for judge in judges)
                    candidates.append((score, own, step))
        _, record, step = max(candidates, key=lambda one: one[0])
        kept = results.kept(record, step)
        assert kept.arrays["walk/w"].tolist() == record.metrics["w"][step - 1]
        assert kept.retrained == retrained
        names.add(f"{record.run_id}-{step}.safetensors")
    assert {path.name for path in workdir.glob("models/*.safetensors")} == names


@pytest.mark.parametrize("shards", [1, 4])
def test_the_judges_train_first_and_on_the_same_shard(shards, tmp_path):
    done = [sweep(judged_walks(), 3, workdir=tmp_path, shard=(i, shards)) for i in range(shards)]
    assert sorted(results.effort.runs for results in done) == ([27], [6, 6, 6, 9])[shards > 1]
    assert_kept(done[-1], tmp_path)


def test_a_draw_that_diverges_or_whose_judge_does_gives_way_to_the_next(tmp_path):
    # A walk from 99 diverges at its end, and the judges that start at 40 would win.
    results = sweep(judged_walks((99.0, 0.0, 0.0), (40.0, 99.0, 0.0)), 2, workdir=tmp_path)
    assert (results.status == "diverged").sum() == 2 * 3
    assert_kept(results, tmp_path)


def test_a_killed_run_resumes_with_the_step_that_it_held(tmp_path):
    python(TESTS / "walks.py", tmp_path, "killed", "judged", status=-signal.SIGKILL)
    seen = []
    results = sweep(judged_walks(), 3, workdir=tmp_path, on_evaluation=seen.append)
    assert [one.step for one in seen if (one.seed, one.labels["draw"]) == (1, 2)] == [5, 6]
    assert_kept(results, tmp_path)


def test_a_run_that_ended_before_its_judges_is_trained_again(tmp_path):
    sweep(judged_walks()[:3], 2, workdir=tmp_path)
    assert not (tmp_path / "models").exists()
    assert_kept(sweep(judged_walks(), 2, workdir=tmp_path), tmp_path, "same")
