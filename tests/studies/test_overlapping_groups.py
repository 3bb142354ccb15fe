"""The domains study's figures by groups that overlap, against pandas on predictions.parquet."""

import jax
import numpy as np
import pandas as pd
import pytest
import wilds_folders as made
from numpy.testing import assert_allclose

from ood_jax import sweep
from ood_jax.data import Dataset
from ood_jax.errors import InputError
from ood_jax.studies import difficulty, domains
from ood_jax.studies.domains.data import groups_of
from ood_jax.sweep import Record, Results
from ood_jax.sweep.records import PlannedTrial

COLUMNS = ["old", "poor", "rare"]


def table():
    """`rare` is too small everywhere, every group is in site c, and no row of site d is in any."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"u": rng.normal(size=1200), "site": np.repeat([*"abcd"], 300)})
    frame["amount"] = frame["u"] + rng.normal(size=1200)
    frame["y"] = (frame["amount"] > 0).astype(int)
    chances = np.array([[0.5, 0.4, 0.03], [0.5, 0.4, 0.03], [0.04, 0.04, 0.04], [0, 0, 0]])
    frame[COLUMNS] = rng.random((1200, 3)) < np.repeat(chances, 300, axis=0)
    return frame


def config_of(**changes):
    settings = {"data": table(), "label": "y", "env": "site", "ignore": "amount", "model": "linear"}
    settings |= {"overlapping_groups": COLUMNS, "test_envs": ("b", "c", "d"), "algorithms": "erm"}
    return domains.Config(**settings | {"seeds": 2, "draws": 1, "steps": 20} | changes)


def by_group(rows, marks, crossed=True):
    """Each row of the predictions once for every group that it is in."""
    parts = [rows[marks[name].to_numpy()[rows["row"]] >= 0.5].assign(group=name) for name in marks]
    members = pd.concat(parts, ignore_index=True)
    if crossed:
        members["group"] += "/" + members["label"].astype(str)
    return members


def assert_means(frame, metric, by_seed):
    """`by_seed` has the seed as the last level of its index."""
    keys = by_seed.index.names[:-1]
    found = frame[frame["metric"] == metric].dropna(subset="mean").set_index(keys)["mean"]
    expected = by_seed.groupby(keys).mean()
    assert sorted(found.index) == sorted(expected.index)
    assert_allclose(found[expected.index], expected, rtol=1e-5)


def and_all(rows):
    return pd.concat([rows.assign(column=rows["test_env"]), rows.assign(column="all")])


@pytest.mark.parametrize("label", ["y", pytest.param("amount", marks=pytest.mark.slow)])
def test_every_figure_is_that_of_the_predictions(label, tmp_path):
    frame, has_classes = table(), label == "y"
    unit, other = ("accuracy", "log_loss") if has_classes else ("mse", "mae")
    fields = {"label": label, "ignore": "amount" if has_classes else "y", "metrics": other}
    fields |= {"algorithms": ("erm", "constant"), "selection": "worst_group", "eval_every": 5}
    report = domains.STUDY.run(config_of(**fields), tmp_path, progress=False)
    assert not report.results.effort.retrained  # So training kept the models that the report chose.
    summary, groups = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("summary", "groups"))
    rows = pd.read_parquet(tmp_path / "predictions.parquet")
    if has_classes:
        rows[unit] = rows["prediction"] == rows["label"]
        rows[other] = -np.log(
            rows["probability 1"].where(rows["label"] == 1, rows["probability 0"])
        )
    else:
        rows[other] = abs(rows["prediction"] - rows["label"])
        rows[unit] = rows[other] ** 2
    members = by_group(rows, frame[COLUMNS], has_classes)
    keys = ["algorithm", "test_env", "group", "seed"]
    for name in (unit, other):
        assert_means(groups, f"test_{name}", members.groupby(keys)[name].mean())
        by_env = rows.groupby(["algorithm", "test_env", "seed"])[name].mean()
        assert_means(summary.query("test_env != 'all'"), f"test_{name}", by_env)
    overall = ["algorithm", "column", "seed"]
    summary["column"] = summary["test_env"]
    assert_means(summary, f"test_pooled_{unit}", and_all(rows).groupby(overall)[unit].mean())

    everyone = pd.DataFrame({"row": frame.index, "label": frame["y"], "test_env": frame["site"]})
    sizes = by_group(everyone, frame[COLUMNS], has_classes).value_counts(["test_env", "group"])
    means = members.groupby(keys)[unit].mean().reset_index()
    means = means[sizes[[*zip(means["test_env"], means["group"], strict=True)]].to_numpy() >= 20]
    assert {*means["test_env"]} == {"b"}
    means = and_all(means).groupby(overall)[unit]
    assert_means(summary, f"test_worst_group_{unit}", means.min() if has_classes else means.max())
    assert_means(summary, f"test_balanced_{unit}", means.mean())
    small = groups.query("too_small == 1")
    assert {*zip(small["test_env"], small["group"], strict=True)} == {
        key for key in sizes.index[sizes < 20] if key[0] != "a"
    }
    counted = members.query("algorithm == 'erm'").value_counts(["test_env", "group"]) / 2
    assert_allclose(groups.groupby(["test_env", "group"])["rows"].first()[counted.index], counted)
    assert not summary["metric"].str.contains("weighted").any()
    text = report.to_markdown()
    assert "no larger group is in none of those figures: c." in text
    assert domains.STUDY.report(sweep.load(tmp_path)).to_markdown() == text


def test_the_rules_choose_by_the_overlapping_groups_or_by_every_row_once():
    rules = "worst_group", "training_domain"
    config = config_of(test_envs="b", selection=rules, seeds=1)
    (trial,), about = domains.STUDY.trials(config), domains.STUDY.about(config)
    rows = np.full((3, 3, 4, 8), 10.0)
    metrics = {"total": rows * np.reshape([0.9, 0.5, 0.6], (3, 1, 1, 1)), "rows": rows}
    # At step 2 the large groups are best. The small ones, which include all of c's, are worst.
    accuracies = np.full((3, 3, 4, 6), 0.4)
    accuracies[1], accuracies[1, :, 0, :4] = 0, 0.7
    members = np.full(accuracies.shape, 10.0) * (np.arange(4) < 3)[:, None]
    names = about["data"]["overlap"]
    metrics |= {names["total"]: accuracies * members, names["rows"]: members}
    metrics["training_rows"] = rows[:, 0]
    records = {"run-0": Record("run-0", 0, "ok", [1, 2, 3], metrics, {}, {}, "")}
    report = domains.STUDY.report(Results([PlannedTrial("run", trial.labels)], [0], records, about))
    assert report.data["selection"]["step"].tolist() == [2, 1]


def test_training_balances_each_rows_rarest_group_with_its_class():
    marks = {"common": [1, 1, 1, 0, 0, 1], "rare": [1, 0, 0, 1, 0, 0]}
    dataset = Dataset.from_arrays(np.eye(6), [0, 0, 1, 1, 1, 1], overlapping_groups=marks)
    groups = groups_of(dataset, 0)
    expected = ["rare/0", "common/0", "common/1", "rare/1", "none/1", "common/1"]
    assert [groups.names[group] for group in groups.of_row] == expected
    assert groups.overlapping.sizes.tolist() == [[2, 2, 1, 1]]


def test_other_memberships_make_other_runs_even_if_training_is_the_same():
    frame, fields = table(), {"ignore": ("amount", *COLUMNS)}
    changed = frame.assign(old=frame["old"] ^ (frame.index == frame["rare"].idxmax()))
    (one,), (other,) = (domains.STUDY.trials(config_of(data=f, **fields)) for f in (frame, changed))
    jax.tree.map(np.testing.assert_array_equal, one.data, other.data)
    assert one.observer.version != other.observer.version
    assert one.observer.required
    assert {*one.observer.required}.isdisjoint(other.observer.required)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"metrics": "equalised_odds_gap"}, "compares groups that share no row"),
        ({"selection": "worst_group", "test_envs": ("a", "b")}, "needs validation rows in an"),
        (
            {"data": None, "label": None, "env": (), "ignore": ()},
            "overlapping_groups is for a table",
        ),
        ({"label": "amount", "task": "classification", "ignore": "y"}, "Use fewer groups"),
    ],
)
def test_refusals(fields, message):
    with pytest.raises(InputError, match=message):
        domains.STUDY.trials(config_of(**fields))


@pytest.mark.slow
def test_civilcomments_is_scored_and_selected_by_its_sixteen_groups(tmp_path):
    from scipy import stats

    root = made.civilcomments(tmp_path)
    fields = {"algorithms": ("erm_pooled", "group_dro"), "selection": "official", "seeds": 2}
    fields |= {"model": "linear", "ngram_features": 64, "draws": 1, "steps": 20, "eval_every": 5}
    config = domains.Config(data=root, baseline="erm_pooled", **fields)
    report = domains.STUDY.run(config, work := tmp_path / "work", progress=False)
    frame = pd.read_csv(root / "all_data_with_identities.csv", keep_default_na=False, na_values="")
    rows = pd.read_parquet(work / "predictions.parquet")
    assert {*rows["row"]} == {*frame.index[frame["split"] == "test"]}
    rows["right"] = (rows["prediction"] == "toxic") == (frame["toxicity"].to_numpy() >= 0.5)[
        rows["row"]
    ]
    members = by_group(rows, frame[made.IDENTITIES]).groupby(["algorithm", "group", "seed"])[
        "right"
    ]
    assert len(report.data["groups"]) == 2 * 16
    assert_means(report.data["groups"], "test_accuracy", members.mean())
    summary = report.data["summary"].query("test_env == 'all'")
    for metric in ("test_official_accuracy", "test_worst_group_accuracy"):
        assert_means(summary, metric, members.mean().groupby(["algorithm", "seed"]).min())
    assert_means(summary, "test_accuracy", rows.groupby(["algorithm", "seed"])["right"].mean())

    def bounds(algorithm):
        """The means over seeds of the least lower bound and of the least upper bound."""
        right, count = members.sum()[algorithm], members.size()[algorithm]
        low = stats.beta.ppf(0.025, right, count - right + 1)
        high = stats.beta.ppf(1 - 0.025 / 16, right + 1, count - right)
        ends = pd.DataFrame({"low": low, "high": high}, right.index).fillna({"low": 0, "high": 1})
        return ends.groupby("seed").min().mean()

    own, other = bounds("group_dro"), bounds("erm_pooled")
    found = report.data["comparisons"].query("metric == 'test_worst_group_accuracy'").iloc[-1]
    assert found["low"] <= own["low"] - other["high"] + 1e-9
    assert found["high"] >= own["high"] - other["low"] - 1e-9

    # The kept model has the recorded validation score, and no checkpoint has a better one.
    validation = frame[frame["split"] == "val"]
    model = domains.load_model(work, algorithm="group_dro", seed=0)
    labels = np.where(validation["toxicity"] >= 0.5, "toxic", "non-toxic")
    right = model.predict(validation["comment_text"].fillna("").tolist()) == labels
    scored = pd.DataFrame({"row": validation.index, "label": labels, "right": right})
    worst = by_group(scored, frame[made.IDENTITIES]).groupby("group")["right"].mean().min()
    record, step = domains.STUDY.chosen(report.results)[2]
    names = report.results.about["data"]["overlap"].values()
    totals, counts = (np.array(record.metrics[name])[:, 1].sum(axis=1) for name in names)
    curve = (totals / counts).min(axis=1)
    assert_allclose(curve.max(), worst)
    assert step == record.steps[curve.argmax()]


def test_difficulty_refuses_an_official_metric_over_overlapping_groups(tmp_path):
    config = difficulty.Config(data=made.civilcomments(tmp_path, 100), metric="official")
    with pytest.raises(InputError, match="over groups that overlap"):
        difficulty.STUDY.trials(config)
