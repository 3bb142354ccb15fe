"""Workdirs, checkpoints and saved models of every released format still open, whole."""

import json
import pathlib
import shutil

import numpy as np
import pandas as pd
import pytest
from commands import TESTS, assert_same_summary

from ood_jax import algorithms, ops, studies, sweep
from ood_jax.errors import InputError
from ood_jax.launch.main import main
from ood_jax.launch.settings import resolve
from ood_jax.studies import STUDIES, dro, rank
from ood_jax.sweep.checkpoints import Checkpoints
from ood_jax.sweep.workdir import Workdir

pytestmark = [pytest.mark.slow, pytest.mark.numbers]

STUDIES_OF_FORMAT_1 = "linear domains dro vision games continual difficulty rank"


@pytest.fixture(params=range(1, sweep.FORMAT_VERSION + 1), ids="format_{}".format)
def written(request, tmp_path, monkeypatch):
    """The format's files. The test works in a copy."""
    folder = TESTS / f"fixtures/format_{request.param}"
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "copy"))
    return folder


def run_again(workdir, reuse_stale=True):
    about = json.loads(pathlib.Path(workdir, "config.json").read_text())["about"]
    study = STUDIES[about["study"]]
    config = resolve(study, "smoke", about["config"])
    return study.run(config, workdir, progress=False, reuse_stale=reuse_stale).results


@pytest.mark.parametrize("study", STUDIES_OF_FORMAT_1.split())
def test_a_workdir_gives_its_summary_again(written, study):
    pathlib.Path(study, "summary.csv").unlink()
    main(["report", study])
    assert sweep.load(study).missing == 0
    assert_same_summary(pathlib.Path(study), written / study)


@pytest.mark.slow  # The chosen runs are trained again for their models.
@pytest.mark.parametrize("study", ["linear", "domains", "vision", "games"])
def test_no_finished_run_is_trained_again_if_stale_runs_are_accepted(written, study):
    load_model = getattr(getattr(studies, study), "load_model", None)
    if load_model:
        with pytest.raises(InputError, match="holds no models"):
            load_model(study)
    results = run_again(study)
    assert (results.effort.runs, results.missing) == (0, 0)
    assert results.stale == len(results.records)
    assert not load_model or load_model(study)


def test_a_ranking_of_stale_runs_says_so(written):
    run_again("linear")
    table = pd.read_csv("linear/seeds.csv")
    pd.concat([table, table.assign(algorithm="other")]).to_csv("linear/seeds.csv", index=False)
    STUDIES["rank"].run(rank.Config(results="linear"), "ranking")
    assert "Stale: 2 runs" in pathlib.Path("ranking/table.md").read_text()
    assert pd.read_csv("ranking/ranks.csv").columns[0] == "stale_runs"


def test_a_dro_run_that_lacks_a_metric_is_trained_again_and_its_model_is_kept(written):
    results = run_again("dro")
    assert (results.effort.runs, results.stale) == (1, 0)
    assert sweep.load("dro", launch=1).records == sweep.load(written / "dro").records
    kept = pathlib.Path("dro/set_aside/1/model.json")
    assert kept.read_bytes() == (written / "dro/model.json").read_bytes()


def test_a_changed_launch_leaves_no_earlier_model_to_predict_with(written):
    main(["report", "dro"])
    Workdir("dro").claim([], [0], {})  # As a launch does before it trains.
    with pytest.raises(InputError, match="Cannot read"):
        dro.load_model("dro")
    assert list(pathlib.Path("dro").glob("set_aside/*/model.json"))


def test_runs_without_a_programs_hash_are_trained_again_and_stay_readable(written, caplog):
    before = sweep.load("linear")
    results = run_again("linear", reuse_stale=False)
    assert (results.effort.runs, results.stale) == (2, 0)
    assert "2 computed by ood_jax 0.1.0+308db5b5, which kept no hash" in caplog.text
    assert sweep.load("linear", launch=1).records == before.records


@pytest.mark.parametrize("study", ["linear", "domains"])
def test_a_checkpoint_resumes_to_the_result_of_an_unbroken_run(written, study, monkeypatch):
    restore, restored = Checkpoints.restore, []

    def watched(self, run_ids):
        snapshot = restore(self, run_ids)
        restored.extend(run_ids if snapshot else [])
        return snapshot

    monkeypatch.setattr(Checkpoints, "restore", watched)
    resumed, unbroken = run_again(f"{study}_stopped"), sweep.load(study)
    assert set(restored) == set(resumed.records)
    assert resumed.stale == len(unbroken.records)
    for record, expected in zip(resumed.records.values(), unbroken.records.values(), strict=True):
        for name, values in expected.metrics.items():
            np.testing.assert_allclose(record.metrics[name], values, 1e-4, 1e-5)


def test_a_dro_model_predicts_as_it_did(written):
    predictions = dro.load_model("dro").predict("table.csv")
    expected = pd.read_csv("predictions.csv")
    pd.testing.assert_frame_equal(predictions, expected, check_dtype=False, atol=1e-5)


def test_a_stream_learner_knows_the_two_samples_that_it_saw(written):
    learner = algorithms.GLS(2, ops.gls_neuron(q=0.336, b=0.331, epsilon=0.01))
    x = np.array([[0, 10, 250], [240, 90, 5]], np.uint8)
    state = learner.load("gls.npz", x)
    assert state.counts.tolist() == [[1, 1]]
    assert learner.predict(state, x).tolist() == [1, 0]
