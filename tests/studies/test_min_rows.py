"""Environments and groups that are too small to measure."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ood_jax.data import Dataset, Rows, Sampler, Splitter, tinted_digits
from ood_jax.data.dataset import Official
from ood_jax.data.splits import SmallGroupsSplitter
from ood_jax.errors import InputError
from ood_jax.studies import continual, difficulty, domains, dro
from ood_jax.studies.difficulty.data import load
from ood_jax.studies.domains.experiment.batches import half_of_validation
from ood_jax.studies.dro.trials.exports import row_weights
from ood_jax.sweep import Record, Results
from ood_jax.sweep.records import PlannedTrial

RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame({"age": RNG.normal(40, 9, 200).round(), "site": ["north", "south"] * 100})
CLEAN["job"], CLEAN["ill"] = RNG.choice(["cook", "vet"], 200), RNG.integers(0, 2, 200)
# They alone have a missing age, a third job, a third class and a remark.
ODD = pd.DataFrame({"age": [np.nan, 99], "site": [None, "east"], "job": "spy", "ill": [0, 2]})
DIRTY = pd.concat([ODD[:1], CLEAN[:50], ODD[1:].assign(remark="moved"), CLEAN[50:]])
DIRTY = DIRTY.reset_index(drop=True)
STUDIES = {
    "domains": (domains, {"env": "site", "algorithms": "erm", "draws": 1}),
    "dro": (dro, {"groups": "site"}),
}


def config(name, data=DIRTY, **fields):
    study, usual = STUDIES[name]
    return study.Config(data=data, label="ill", **usual | fields)


@pytest.mark.parametrize("name", STUDIES)
def test_odd_rows_change_no_run(name):
    study = STUDIES[name][0].STUDY
    clean, dirty = (study.trials(config(name, data)) for data in (CLEAN, DIRTY))
    for ours, theirs in zip(dirty, clean, strict=True):
        assert ours.labels == theirs.labels
        jax.tree.map(assert_array_equal, *((t.experiment, t.data) for t in (ours, theirs)))
    note = " ".join(study.describe(config(name))["notes"])
    assert "east (1 row), missing (1 row). This leaves 2 of 202 rows out" in note
    assert "No other row has the label 2" in note


@pytest.mark.parametrize(("min_rows", "kept"), [(0, 4), (1, 4), (2, 2), (100, 2)])
def test_the_floor_is_the_fewest_rows_that_count(min_rows, kept):
    assert len(domains.load_data(config("domains", min_rows=min_rows)).dataset.env_names) == kept
    assert len(dro.load_data(config("dro", min_rows=min_rows)).dataset.env_names) == kept


def test_dro_weighs_every_row_of_the_file_and_a_small_group_needs_no_coefficient():
    record = Record("", 0, "ok", [1], {"weights": [[0.25, 0.75]]}, {}, {}, "")
    settings = config("dro", test_fraction=0)
    rows = row_weights(dro.load_data(settings), *dro.STUDY.trials(settings), record)
    assert rows["group"].tolist() == DIRTY["site"].fillna("missing").tolist()
    assert_allclose(rows["weight"], DIRTY["site"].map({"north": 0.5, "south": 1.5}).fillna(0))
    assert rows.query("split == 'unused'").index.tolist() == [0, 51]
    assert dro.load_data(config("dro")).classes == [0, 1]
    every = dro.load_data(config("dro", min_rows=0)).dataset.env_names
    for_all = [{"north": 1, "south": 2}.get(group, 9) for group in every]
    for given in ("north=1,south=2", "east=9,north=1,south=2", [1, 2], for_all):
        (trial,) = dro.STUDY.trials(config("dro", calibration=given))
        assert trial.experiment.offsets.tolist() == [1, 2]


MARKED = DIRTY.assign(part=np.where(DIRTY["site"] == "east", "test", "train"))


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("domains", {"test_envs": "East"}, "'east' has 1 row, and min_rows is 20"),
        ("domains", {"min_rows": 101}, "Every environment has under 101.*min_rows"),
        ("dro", {"min_rows": 101}, "Every group has under 101.*min_rows"),
        ("domains", {"data": DIRTY[:41]}, "Nothing to run.*min_rows"),
        ("domains", {"data": DIRTY[:40]}, "one environment.*min_rows"),
        ("domains", {"test_envs": ("north", "south")}, "No row is left.*min_rows"),
        ("domains", {"data": MARKED, "split": "part"}, "marked to be held out.*min_rows"),
        ("dro", {"data": MARKED, "split": "part"}, "marked to be held out.*min_rows"),
        ("dro", {"data": DIRTY.assign(ill=DIRTY["ill"] // 2)}, "One class is left.*min_rows"),
        ("dro", {"min_rows": -1}, "min_rows must"),
        ("domains", {"min_rows": 0.5}, "min_rows must"),
    ],
)
def test_a_refusal_names_the_floor(name, fields, message):
    fields = fields | {"algorithms": "vrex"} if name == "domains" else fields
    with pytest.raises(InputError, match=message):
        STUDIES[name][0].STUDY.trials(config(name, **fields))


# By environment and class. The first has a rare class, and the second no class of 20 rows.
SIZES = np.array([[100, 2, 48], [15, 10, 0], [60, 30, 30]])
ENV, Y = np.divmod(np.repeat(np.arange(9), SIZES.ravel()), 3)
CELLS = Dataset.from_arrays(RNG.normal(size=(len(Y), 2)), Y, ENV)


def made_up_report(held_out, accuracies, data=CELLS, **fields):
    """One run, whose checkpoints have accuracies[C, D, G] on every part."""
    fields |= {"algorithms": "erm", "seeds": 1, "draws": 1, "eval_every": 0}
    settings = domains.Config(data=data, test_envs=held_out, **fields)
    (trial,), steps = domains.STUDY.trials(settings), [*range(1, len(accuracies) + 1)]
    rows = np.broadcast_to(SIZES, (len(steps), 3, 3, 3))
    metrics = {"total": rows * accuracies[:, None], "rows": rows, "training_rows": rows[:, 0]}
    records = {"run-0": Record("run-0", 0, "ok", steps, metrics, {}, {}, "")}
    about = domains.STUDY.about(settings)
    return domains.STUDY.report(Results([PlannedTrial("run", trial.labels)], [0], records, about))


ACCURACIES = np.array([[[0.9, 0, 0.75], [0.2, 0.7, 0], [1, 1, 1]]])


def figures(report):
    return report.data["summary"].set_index(["test_env", "metric"])["mean"]


def test_a_small_group_is_listed_and_is_in_no_summary_of_groups():
    report = made_up_report(("0", "1"), ACCURACIES)
    expected = {
        ("0", "test_accuracy"): 126 / 150,
        ("0", "test_worst_group_accuracy"): 0.75,
        ("0", "test_train_weighted_accuracy"): (100 * 0.9 + 48 * 0.75) / 148,
        ("1", "test_worst_group_accuracy"): 10 / 25,
        ("all", "test_worst_group_accuracy"): 10 / 25,
        ("all", "test_balanced_accuracy"): (0.9 + 0.75 + 0.4) / 3,
        ("all", "test_pooled_accuracy"): 136 / 175,
    }
    assert_allclose(figures(report)[list(expected)], list(expected.values()))
    by_seed = report.data["seeds"].query("metric == 'test_worst_group_accuracy'")
    assert_allclose(by_seed["value"], [0.75, 0.4, 0.4])
    assert report.data["groups"]["too_small"].tolist() == [0, 1, 0, 1, 1, 0]
    assert_allclose(report.data["groups"]["mean"], [0.9, 0, 0.75, 0.2, 0.7, np.nan])
    assert "0: 1 (2 rows), 1: 0 (15 rows), 1: 1 (10 rows)" in report.to_markdown(tables=1)


def test_every_group_counts_without_a_floor_and_in_a_benchmark():
    benchmark = dataclasses.replace(CELLS, official=Official("birds", "accuracy"))
    for fields in ({"min_rows": 0}, {"data": benchmark, "min_rows": 30}):
        report = made_up_report(("0", "1"), ACCURACIES, **fields)
        assert figures(report)["all", "test_worst_group_accuracy"] == 0
        assert "Too small" not in report.to_markdown()
    assert "does not apply to a benchmark" in report.to_markdown()


@pytest.mark.parametrize(("min_rows", "step"), [(20, 1), (0, 2)])
def test_a_small_group_selects_no_checkpoint(min_rows, step):
    accuracies = np.concatenate([ACCURACIES, np.full((1, 3, 3), 0.3)])
    report = made_up_report("2", accuracies, selection="worst_group", min_rows=min_rows)
    assert report.data["selection"]["step"].tolist() == [step]


@pytest.mark.slow
def test_a_small_group_keeps_its_share_of_the_rows_in_a_balanced_batch():
    fields = {"sampler": "group_balanced", "validation_fraction": 0, "selection": "last_step"}
    settings = domains.Config(data=CELLS, test_envs="2", algorithms="erm", draws=1, **fields)
    (trial,), key = domains.STUDY.trials(settings), jax.random.key(0)
    y = jax.jit(lambda data: Sampler("group_balanced", 20_000)(key, *data(key)).y)(trial.data)
    shares = [np.bincount(env, minlength=3) / 20_000 for env in np.asarray(y)]
    assert_allclose(shares, [[74 / 150, 2 / 150, 74 / 150], [0.6, 0.4, 0]], atol=0.01)


@pytest.mark.slow
def test_a_refit_leaves_out_a_small_group_unless_its_class_would_vanish():
    rows, is_small = Rows.of(CELLS, CELLS.y, 3), np.array([[1, 1, 0], [0, 1, 1], [1, 1, 1]], bool)
    splitter = SmallGroupsSplitter(Splitter.of(CELLS, [2], 0.99), is_small)
    _, is_fitted = jax.jit(lambda: half_of_validation(rows, splitter(jax.random.key(0), rows)))()
    assert np.unique((3 * ENV + Y)[is_fitted]).tolist() == [1, 2, 3, 4]


def test_a_small_domain_is_in_no_stream():
    def rows(data, **fields):
        fields |= {"label": "ill", "env": "site", "scenario": "domain", "learners": "slda"}
        return continual.STUDY.trials(continual.Config(data=data, **fields))[0].data.arrays

    jax.tree.map(assert_array_equal, rows(DIRTY), rows(CLEAN))
    assert rows(DIRTY, task_order=("south", "East", "north")).env[0] == 1
    with pytest.raises(InputError, match=r"One domain is left.*min_rows"):
        rows(DIRTY[:40])


def test_a_small_environment_gets_no_probe_and_no_task():
    digits = tinted_digits()
    env = np.array(digits.env_names)[digits.env]
    env[:3] = "odd"
    settings = difficulty.Config(data=(digits.x, digits.y, env), max_images=10)
    _, dataset, found, small = load(settings)
    assert small == {"odd": 3}
    assert [task.name for task in found] == sorted(digits.env_names) == list(dataset.env_names)
    with pytest.raises(InputError, match="'odd' has 3 rows, and min_rows"):
        load(dataclasses.replace(settings, test_envs="odd"))
