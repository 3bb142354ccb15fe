import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
import wilds_folders as made
from numpy.testing import assert_allclose

from ood_jax.analysis import difficulty_ratio, mean_gap
from ood_jax.data import tinted_digits
from ood_jax.errors import InputError
from ood_jax.launch.settings import resolve
from ood_jax.studies import difficulty, rank
from ood_jax.studies.difficulty.experiment import Environments, FeatureRows, ProbeExperiment
from ood_jax.sweep import SharedData, load, run

DIGITS = tinted_digits()
SMALL = {"backbone": "random", "image_size": 32, "seeds": 3, "learning_rate": 1e-2, "epochs": 20}


def config(**fields):
    return difficulty.Config(**{"data": DIGITS, **SMALL, **fields})


def means(report, task):
    rows = report.data["summary"].query("task == @task")
    return dict(zip(rows["metric"], rows["mean"], strict=True))


@pytest.mark.numbers
def test_probes_equal_numpy_descent_and_see_only_their_own_rows():
    rng, parts = np.random.default_rng(0), np.array([1, 2, 0, 3, 2, 1, 0, 2, 1, 2])
    # An environment's rows are alike, so every draw is the same batch.
    x = np.where(parts[:, None] < 2, rng.normal(size=(4, 5))[parts], rng.normal(size=(10, 5)))
    y, group = np.where(parts < 2, parts, [0, 1] * 5), np.arange(10) // 5
    fixed = {"optimiser": "sgd", "batch_size": 4, "widths": (2, 3), "classes": 3, "groups": 2}
    experiment = ProbeExperiment(
        np.array([3, 7]), 0.5, 2.0, 0.1, 0.2, **fixed, steps=7, eval_every=4
    )
    data = SharedData(FeatureRows(x, y, group), Environments(parts, np.array([2, 3, 4]), False))
    state, metrics = jax.jit(run)(experiment, jax.random.key(0), data)
    assert metrics["rows"][-1].tolist() == [2, 2]
    for env, steps in enumerate([3, 7]):
        for stage, columns in enumerate([slice(2), slice(2, 5)]):
            z = np.c_[(x[:, columns] - 0.5) * 2, np.ones(10)]
            row, weights, velocity = z[parts == env][0], np.zeros((z.shape[1], 3)), 0
            for _ in range(steps):
                p = np.exp(row @ weights) / np.exp(row @ weights).sum()
                gradient = np.outer(row, p - np.eye(3)[env]) + 0.2 * weights
                velocity = 0.9 * velocity + gradient
                weights = weights - 0.1 * (gradient + 0.9 * velocity)
            assert_allclose(state.layers[0][env, columns], weights[:-1], atol=1e-5)
            is_right = ((z @ weights).argmax(axis=1) == y) & (parts == 2)
            assert_allclose(metrics["correct"][-1, env, stage], np.bincount(group, is_right))


def test_random_environments_deal_the_training_rows_and_no_others():
    parts = np.array([0, 2, 1, 1, 3, 0, 1, 2])
    deal = jax.jit(jax.vmap(lambda key: Environments(parts, np.array([2, 3, 2]), True)(key, None)))
    dealt = parts[deal(jax.random.split(jax.random.key(0), 500)).order]
    assert (np.sort(dealt[:, :5]) == [0, 0, 1, 1, 1]).all()
    assert (dealt[:, 5:] == [2, 2, 3]).all()
    assert_allclose(dealt[:, :5].mean(axis=0), 3 / 5, atol=0.08)


@pytest.mark.slow
def test_an_environment_with_other_labels_shows_in_the_gap_and_weighs_a_ranking(tmp_path):
    env = np.tile(np.repeat(list("abcde"), 10), 10)
    y = np.where(env == "a", (DIGITS.y + 1) % 10, DIGITS.y)
    x = DIGITS.x.max(axis=-1)
    report = difficulty.STUDY.run(config(data=(x, y, env), test_envs=("A", "e")), tmp_path)
    alike, odd = means(report, "a"), means(report, "e")
    assert odd["mean_gap"] > 0.3 > 0.1 > max(odd["random_mean_gap"], alike["mean_gap"])
    assert odd["excess_gap"] == pytest.approx(odd["mean_gap"] - odd["random_mean_gap"])
    accuracies = report.results.final("correct")[2, ..., 0] / 100
    assert odd["difficulty_ratio"] == pytest.approx(difficulty_ratio(accuracies.mean(axis=0)))
    gaps = [*map(mean_gap, accuracies)]
    interval = pd.read_csv(tmp_path / "intervals.csv").query("task == 'e' and metric == 'mean_gap'")
    half = 4.302653 * np.std(gaps, ddof=1) / 3**0.5  # The seeds' part alone.
    assert interval["low"].item() < np.mean(gaps) - half
    assert np.mean(gaps) + half < interval["high"].item()
    lows = report.data["intervals"].query("metric == 'excess_gap'").set_index("task")["low"]
    assert lows["a"] < 0 < lows["e"]
    assert difficulty.STUDY.report(load(tmp_path)).to_markdown() == report.to_markdown()

    table = {"algorithm": ["erm", "other"], "a": [90, 60], "e": [50, 60]}
    ranked = rank.STUDY.run(rank.Config(results=table, difficulty=tmp_path, weight="mean_gap"))
    assert ranked.results.about["data"]["difficulty"] == [alike["mean_gap"], odd["mean_gap"]]
    assert ranked.data["ranks"].query("algorithm == 'erm'")["rank"].tolist() == [1, 1, 2]

    unfinished = dataclasses.replace(report.results, records={})
    assert "missing" in difficulty.STUDY.report(unfinished).tables[0].cells["ratio"][0]


@pytest.mark.slow
def test_waterbirds_gives_the_class_shares_of_table_3_7(tmp_path):
    fields = {"data": str(made.waterbirds(tmp_path)), "backbone": "random", "image_size": "32"}
    report = difficulty.STUDY.run(resolve(difficulty.STUDY, "thesis", fields), tmp_path / "out")
    found = means(report, "waterbirds")
    assert found["difficulty_ratio_by_accuracy"] == pytest.approx(2 / 3)
    assert found["mean_gap_by_accuracy"] == pytest.approx(2 / 3 * (14 - 4) / 18)
    assert np.isnan(found["difficulty_ratio"])
    assert found["mean_gap"] == 0
    for words in ("have one class", "its ratio is 0/0", "undefined"):
        assert words in report.to_markdown()
    given = {
        "results": {"algorithm": ["a", "b"], "Waterbirds": [5, 6]},
        "difficulty": tmp_path / "out",
    }
    with pytest.raises(InputError, match="difficulty_ratio_by_accuracy"):
        rank.STUDY.run(rank.Config(**given))
    ranked = rank.STUDY.run(rank.Config(**given, weight="difficulty_ratio_by_accuracy"))
    assert ranked.results.about["data"]["difficulty"] == [pytest.approx(2 / 3)]


@pytest.mark.slow
def test_camelyon_has_three_hospitals_and_reads_no_test_image(tmp_path):
    root = made.camelyon17(tmp_path)
    for image in root.glob("patches/*node_2/*"):
        image.unlink()
    report = difficulty.STUDY.run(config(data=root, metric="official"))
    (task,) = report.results.about["data"]["tasks"].values()
    assert (task["environments"], task["scored"]) == (["hospital 0", "hospital 3", "hospital 4"], 6)
    assert "With 3 training environments the ratio is always 2/3" in report.to_markdown()


@pytest.mark.slow
def test_held_out_images_change_no_scaling_and_max_images_thins_each_environment():
    def first(x):
        data = dataclasses.replace(DIGITS, x=x)
        return difficulty.STUDY.trials(config(data=data, test_envs="red", max_images=70))[0]

    is_red = DIGITS.env == DIGITS.env_names.index("red")
    one, other = first(DIGITS.x), first(np.where(is_red[:, None, None, None], 9, DIGITS.x))
    assert_allclose(one.experiment.factor, other.experiment.factor)
    assert_allclose(one.experiment.offset, other.experiment.offset)
    assert one.data.generator.sizes.tolist() == [70] * 5
    assert one.experiment.steps == 20 * 2


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"data": None}, "Set data to your images"),
        ({"data": "absent/pacs/x"}, "no file or folder absent/pacs/x"),
        ({"data": (DIGITS.x, DIGITS.y, DIGITS.env % 2)}, "the task 0 has 1"),
        (
            {"data": (np.eye(6), [0, 1] * 3, [0, 1, 2] * 2), "min_rows": 0},
            "needs colour or grey images",
        ),
        ({"test_envs": "gray"}, "Did you mean 'grey'"),
        ({"metric": "official"}, "Only a WILDS set"),
        ({"expects": "fmow"}, "settings are for fmow"),
        ({"backbone": "resnet"}, "Unknown backbone"),
        ({"epochs": 0}, "epochs must be"),
        ({"learning_rate": 0.0}, "learning_rate must be"),
    ],
)
def test_refusals(fields, message):
    with pytest.raises(InputError, match=message):
        difficulty.STUDY.trials(config(**fields))
