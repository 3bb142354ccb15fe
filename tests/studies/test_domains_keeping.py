"""The chosen models, their predictions and their training curves, against plain NumPy."""

import dataclasses
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax, softmax

from ood_jax import sweep
from ood_jax.data.splits import TRAIN
from ood_jax.errors import InputError
from ood_jax.studies import domains
from ood_jax.studies.domains.experiment.scored import test_rows
from ood_jax.studies.domains.report.selection import chosen_runs
from ood_jax.sweep.kept import Place
from ood_jax.sweep.stages.observe import Watch

pytestmark = pytest.mark.slow

RULES = ("training_domain", "worst_group", "oracle", "leave_one_domain_out")
FEATURES = ["u", "v"]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 2)), columns=FEATURES)
    frame["y"] = np.array(["no", "yes"])[(frame["u"] + rng.normal(size=400) > 0).astype(int)]
    frame["site"] = rng.choice(["a", "b", "c", "d"], 400)
    # Rows that no run sees, and that `row` must still count.
    frame.loc[[0, 7], "y"], frame.loc[[3, 4], "site"] = None, "tiny"
    return frame


@pytest.fixture(scope="module")
def config(table):
    return domains.Config(
        data=table,
        label="y",
        env="site",
        test_envs="a",
        algorithms="vrex",
        hyperparameters={"anneal_step": 5, "vrex_weight": 7.0},
        model="linear",
        batch_size=0,
        steps=20,
        eval_every=5,
        draws=3,
        seeds=2,
        selection=RULES[:3],
    )


@pytest.fixture(scope="module")
def launched(config, tmp_path_factory):
    workdir, seen = tmp_path_factory.mktemp("kept"), []
    report = domains.STUDY.run(config, workdir, on_evaluation=seen.append, tensorboard=True)
    return report, workdir, seen


def logits(arrays, x):
    offset, factor = arrays["scaling/x/0"], arrays["scaling/x/1"]
    (kernel,), (bias,) = (
        [v for k, v in arrays.items() if k.endswith(n)] for n in ("kernel", "bias")
    )
    return (np.asarray(x) - offset) * factor @ kernel + bias


def test_each_chosen_model_has_one_file_and_none_was_trained_twice(launched):
    report, workdir, seen = launched
    names = {f"{record.run_id}-{step}.safetensors" for record, step in chosen_runs(report.results)}
    assert {path.name for path in workdir.glob("models/*.safetensors")} == names
    assert (report.results.effort.retrained, len(seen)) == (0, 3 * 2 * 4)


def test_the_predictions_are_the_kept_models_on_the_users_rows(launched, table):
    report, workdir, _ = launched
    frame, results = pd.read_parquet(workdir / "predictions.parquet"), sweep.load(workdir)
    keys = ["algorithm", "selection", "test_env", "seed"]
    assert [*frame] == [*keys, "row", "label", "prediction", "probability no", "probability yes"]
    runs = frame.groupby(keys, sort=False)
    assert len(runs) == 3 * 2
    for (_, rows), chosen in zip(runs, chosen_runs(results), strict=True):
        own = table.iloc[rows["row"]]
        assert (own["y"].tolist(), {*own["site"]}) == (rows["label"].tolist(), {"a"})
        expected = softmax(logits(results.kept(*chosen).arrays, own[FEATURES]), axis=1)
        np.testing.assert_allclose(rows.iloc[:, -2:], expected, atol=1e-5)
    right = (frame["label"] == frame["prediction"]).groupby(frame["selection"], sort=False).mean()
    summary = report.data["summary"].query("metric == 'test_accuracy' and test_env == 'a'")
    np.testing.assert_allclose(summary["mean"], right, rtol=1e-12)


def test_the_risks_and_the_penalty_are_those_of_the_kept_model(launched, config):
    report, _, _ = launched
    (record, step), dataset = chosen_runs(report.results)[0], domains.load_data(config).dataset
    _, split = domains.STUDY.trials(config)[0].data(jax.random.key(record.seed))
    trained = np.asarray(split.order[: split.counts[TRAIN].sum()])
    outputs = logits(report.results.kept(record, step).arrays, dataset.x[trained])
    losses = -log_softmax(outputs, axis=1)[np.arange(len(trained)), dataset.y[trained]]
    risks = [losses[dataset.env[trained] == env].mean() for env in (1, 2, 3)]
    recorded = {name: values[record.steps.index(step)] for name, values in record.metrics.items()}
    np.testing.assert_allclose(np.array(recorded["risks"], float), [np.nan, *risks], rtol=1e-5)
    assert recorded["loss"] == pytest.approx(np.mean(risks), rel=1e-5)
    assert recorded["penalty"] == pytest.approx(7 * np.var(risks), abs=1e-6)
    assert {"training", "risks"} <= {plot.name for plot in report.plots}


def test_tensorboard_has_each_environments_score_by_name(launched, config):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    report, workdir, _ = launched
    (folder,) = workdir.glob("tensorboard/algorithm=vrex,held_out=a,draw=0,seed=1,*")
    events = EventAccumulator(str(folder)).Reload()
    metrics = report.results.records[f"{report.results.trials[0].id}-1"].metrics
    totals, rows = (np.array(metrics[name])[:, 1, 2].sum(axis=1) for name in ("total", "rows"))
    written = [event.value for event in events.Scalars("validation_accuracy/c")]
    np.testing.assert_allclose(written, totals / rows, rtol=1e-6)
    assert {"loss", "penalty", "risk/b", "test_accuracy/a"} <= {*events.Tags()["scalars"]}
    with pytest.raises(InputError, match="must be the folder"):
        domains.STUDY.run(config, tensorboard=True)


def test_leave_one_domain_out_keeps_its_choice_for_a_regression_without_a_workdir():
    rng = np.random.default_rng(1)
    x, env = rng.normal(size=(200, 2)), np.repeat(["a", "b", "c", "d"], [5, 65, 65, 65])
    y = 100 + 30 * x[:, 0] + rng.normal(size=200)
    config = domains.Config(
        data=(x, y, env),
        test_envs="b",
        algorithms="erm",
        model="linear",
        steps=10,
        eval_every=5,
        seeds=1,
        selection=RULES[3],
    )
    report = domains.STUDY.run(config)
    (chosen,) = chosen_runs(report.results)
    kept, test = report.results.kept(*chosen), test_rows(report.results, *chosen)
    assert (report.results.effort.retrained, kept.retrained) == (0, None)
    rows = domains.load_data(config).dataset.positions[test.row]
    expected = (
        logits(kept.arrays, x[rows]) * kept.arrays["scaling/y/1"] + kept.arrays["scaling/y/0"]
    )
    np.testing.assert_allclose(test.outputs, expected, rtol=1e-5)
    reported = report.data["summary"].query("metric == 'test_mse'")["mean"].iloc[0]
    assert np.mean((test.outputs[:, 0] - y[rows]) ** 2) == pytest.approx(reported, rel=1e-4)


def test_three_domains_left_out_in_turn_on_two_shards_train_no_step_twice(
    config, table, tmp_path, monkeypatch
):
    note, evaluated = Watch.note, []

    def counting(self, step, metrics, values):
        evaluated.append(len(values))
        note(self, step, metrics, values)

    monkeypatch.setattr(Watch, "note", counting)
    changes = {"data": table.query("site != 'd'"), "test_envs": (), "selection": RULES[3]}
    changes |= {"algorithms": ("erm", "constant"), "hyperparameters": None, "draws": 1}
    config = dataclasses.replace(config, **changes, batch_size=8, seeds=3)
    for shard in range(2):
        results = domains.STUDY.run(config, tmp_path, shard=(shard, 2)).results
    # Each seed has three reported runs and three that select. The constant has one evaluation.
    assert sum(evaluated) == 3 * (3 + 3) * (4 + 1)
    names = {Place(record.run_id, step).name for record, step in chosen_runs(results)}
    assert len(names) == 2 * 3 * 3
    assert {path.name for path in tmp_path.glob("models/*.safetensors")} == names


def test_the_notes_name_the_models_that_are_lost_or_came_out_otherwise(launched, tmp_path):
    def notes():
        found = domains.STUDY.report(sweep.load(tmp_path)).notes
        return " ".join(note for note in found if "chosen model" in note)

    shutil.copytree(launched[1], tmp_path, dirs_exist_ok=True)
    results = sweep.load(tmp_path)
    first, second = (Place(record.run_id, step) for record, step in chosen_runs(results)[:2])
    results.shelf.write(first, results.shelf.read(first).arrays, "same")
    assert not notes()
    results.shelf.write(second, results.shelf.read(second).arrays, "different")
    (tmp_path / "models" / first.name).unlink()
    lost, different = notes().split(" A chosen model of ")
    assert lost.startswith("Some chosen models of vrex have no file in models/")
    assert different.startswith("vrex on seed 1 had to be trained again")
