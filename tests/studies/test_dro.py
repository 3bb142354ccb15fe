import io
import json
import shutil

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import pytest
from commands import python
from numpy.testing import assert_allclose
from scipy import optimize, special

from ood_jax.data import majority_and_minority
from ood_jax.errors import InputError
from ood_jax.launch.settings import resolve
from ood_jax.studies import dro
from ood_jax.sweep import load, run, sweep

pytestmark = pytest.mark.trains

RNG = np.random.default_rng(0)
NAMES = ["<b>", "=1+1", "a_b & c", "missing", "worst (group)"]
SITE = np.repeat(["<b>", "=1+1", "a_b & c", None, "worst"], [300, 120, 60, 19, 1])
TABLE = pd.DataFrame({"age": RNG.normal(40, 10, 500), "dose": RNG.normal(size=500), "Site": SITE})
TABLE["job"] = RNG.choice(["vet", "cook", "?"], 500)
SIGNAL = np.where(SITE == "<b>", (TABLE["age"] - 40) / 5, 2 * TABLE["dose"]) + (
    TABLE["job"] == "vet"
)
TABLE["ill"] = np.where((RNG.logistic(size=500) + SIGNAL > 0) | pd.isna(SITE), 1, -1)
TABLE.loc[::50, "dose"] = np.nan
GROUP = np.repeat(np.arange(5), [300, 120, 60, 19, 1])
QUICK = {"seeds": 1, "eval_every": 0, "progress": False}
BARE = {"eval_every": 0, "audit": "none", "test_fraction": 0}


def design(is_training):
    """The standardised features and a column of ones, made with pandas alone."""
    x = pd.get_dummies(TABLE[["age", "dose", "job"]]).assign(gap=TABLE["dose"].isna()).astype(float)
    x = (x - x[is_training].mean()) / x[is_training].std(ddof=0)
    return np.c_[x.fillna(0), np.ones(len(x))]


def logistic_fit(x, weights):
    def risk(theta):
        return weights @ losses(theta) / weights.sum() + 0.005 * theta @ theta

    def losses(theta):
        return np.logaddexp(0, -TABLE["ill"].to_numpy() * (x @ theta))

    result = optimize.minimize(risk, np.zeros(x.shape[1]), tol=1e-9)
    return result.x, losses(result.x), result.fun


def means(summary, method, metric):
    rows = summary.query("method == @method and metric == @metric")
    return dict(zip(rows["group"], rows["mean"], strict=True))


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dro")
    unlabelled = pd.concat([TABLE[:1].assign(ill=None), TABLE])
    (folder / "t.csv").write_text("A title\n\n" + unlabelled.to_csv(sep=";", index=False))
    flags = ["--config.data=t.csv", "--config.label=ill", "--config.groups=site", "--workdir=w"]
    flags += ["--config.seeds=1", "--config.min_rows=0"]
    output = python("-m", "ood_jax.launch", "dro", *flags, cwd=folder)
    assert "the duality gap fell" in output
    return folder / "w"


@pytest.mark.slow
def test_the_summary_and_the_weights_equal_fits_by_scipy(workdir):
    rows = pd.read_csv(workdir / "sample_weights.csv")
    assert rows.loc[0, ["row", "split", "weight"]].tolist() == [0, "unused", 0]
    weights, trains = rows["weight"][1:].to_numpy(), (rows["split"][1:] == "train").to_numpy()
    assert np.bincount(GROUP[~trains]).tolist() == [60, 24, 12, 3]
    assert weights[trains].mean() == pytest.approx(1)
    x, summary = design(trains), pd.read_csv(workdir / "summary.csv")
    summary["group"] = summary["group"].str.removeprefix("'")
    fits = [logistic_fit(x, 1.0 * (trains & (group == GROUP))) for group in range(5)]
    owns, _, alone = map(np.array, zip(*fits, strict=True))
    shared, own = x @ logistic_fit(x, 1.0 * trains)[0], np.sum(x * owns[GROUP], axis=1)
    rivals = pd.DataFrame(np.c_[shared, own, (shared + own) / 2]).mul(TABLE["ill"], axis=0)
    best = np.logaddexp(0, -rivals)[~trains].groupby(GROUP[~trains]).mean().min(axis=1)
    assert_allclose(pd.read_csv(workdir / "groups.csv")["best_risk_alone"], alone, atol=1e-5)

    for method, row_weights in {"erm": 1.0 * trains, "dro": weights * trains}.items():
        theta, losses, _ = logistic_fit(x, row_weights)
        right = pd.Series(np.sign(x @ theta) == TABLE["ill"])
        train = pd.Series(losses)[trains].groupby(GROUP[trains]).mean() + 0.005 * theta @ theta
        test = pd.Series(losses)[~trains].groupby(GROUP[~trains]).mean()
        accuracy = right[~trains].groupby(GROUP[~trains]).mean()
        expected = {
            "train_excess_risk": (train - alone, max, (train - alone)[GROUP[trains]].mean()),
            "test_risk": (test, max, losses[~trains].mean()),
            "test_regret": (test - best, max, (test - best)[GROUP[~trains]].mean()),
            "test_accuracy": (accuracy, min, right[~trains].mean()),
        }
        for metric, (values, worst, pooled) in expected.items():
            by_name = dict(zip(NAMES, values, strict=False)) | {
                "worst": worst(values),
                "all": pooled,
            }
            assert means(summary, method, metric) == pytest.approx(by_name, abs=2e-3)
        predicted = dro.load_model(workdir).predict(TABLE.iloc[:, ::-1], method)
        assert_allclose(predicted["probability 1"], special.expit(x @ theta), atol=2e-3)


@pytest.mark.slow
def test_seeds_csv_has_the_held_out_figures_and_leads_with_the_worst_group(workdir):
    summary, seeds = (pd.read_csv(workdir / name) for name in ("summary.csv", "seeds.csv"))
    assert seeds.loc[0, ["dataset", "metric"]].tolist() == ["t", "test_worst_group_accuracy"]
    for task, method, metric, value in seeds[["task", "algorithm", "metric", "value"]].to_numpy():
        group = "worst" if "worst" in metric else task
        assert value == means(summary, method, "test_" + metric.rpartition("_")[2])[group]


@pytest.mark.slow
def test_names_stay_text_and_small_groups_are_named(workdir):
    assert "<b>" not in (workdir / "report.html").read_text()
    assert r"a\_b \& c" in (workdir / "table.tex").read_text()
    for path in workdir.glob("*.csv"):
        assert ",=1+1" not in path.read_text()
    text = dro.STUDY.report(load(workdir)).to_markdown()
    assert text == (workdir / "table.md").read_text()
    assert r"held-out rows: \<b\>, =1+1, a_b \& c, missing, worst (group)." in text
    assert "under 20 training rows: missing, worst (group)." in text
    assert "DRO regret" in text
    assert "a constant answer fits: missing, worst (group)." in text


@pytest.mark.slow
def test_the_command_predicts_for_a_new_table(workdir, tmp_path):
    (tmp_path / "new.csv").write_text("JOB,dose,age\nVet,1,70\nspy,,5\n")
    output = python(
        "-m", "ood_jax.launch", "predict", workdir, tmp_path / "new.csv", "--method=erm"
    )
    warning, _, table = output.partition("\n")
    assert warning.endswith("they are: 2 (job=spy).")
    assert pd.read_csv(io.StringIO(table))["prediction"].tolist() == [1, -1]
    model = dro.load_model(workdir / "model.json")
    assert (model.predict(TABLE, "erm")["prediction"] == TABLE["ill"]).mean() > 0.6
    assert model.predict(TABLE[:0]).shape == (0, 3)
    with pytest.raises(InputError, match="Unknown column 'job'"):
        model.predict(TABLE.drop(columns="job"))
    content = json.loads(model.to_json())
    for changed, message in [({"format_version": 99}, "Upgrade"), ({"encoder": 0}, "damaged")]:
        (tmp_path / "model.json").write_text(json.dumps(content | changed))
        with pytest.raises(InputError, match=message):
            dro.load_model(tmp_path)


def test_a_regression_with_own_coefficients_has_its_closed_form_in_its_own_units():
    # With no feature that varies, the risks are (b - 100)^2 - 3000 + 200 / 2 and (b - 300)^2 + 200.
    table = pd.DataFrame({"x": 1, "y": [100.0] * 4 + [300, 150.5, 0], "g": list("aaaabba")})
    table["fold"] = ["train"] * 5 + ["test", "val"]
    settings = {"calibration": "A=3000,b=0", "size_adjustment": 200, "l2": 0, "split": "fold"}
    settings["min_rows"] = 0
    result = dro.calibrated_dro(table, "y", "g", epsilon=1e-5, max_gap=1e-6, **settings, **QUICK)
    bias, summary = 207.75, result.report.data["summary"]
    assert_allclose(result.model.predict(table)["prediction"], bias, rtol=1e-4)
    assert_allclose(result.model.predict(table, "erm")["prediction"], 140, rtol=1e-4)
    worst = means(summary, "dro", "train_calibrated_risk")["worst"]
    assert worst == pytest.approx((bias - 300) ** 2 + 200, rel=1e-3)
    assert means(summary, "dro", "test_risk")["b"] == pytest.approx((bias - 150.5) ** 2, rel=1e-3)
    assert result.sample_weights["split"].tolist() == ["train"] * 5 + ["test", "unused"]


@pytest.mark.slow
def test_a_regression_with_little_noise_still_levels_its_groups():
    # Beside a slope that explains nearly all, the groups want biases 0.3 apart.
    table = pd.DataFrame({"x": np.resize([-1, 1], 80), "g": np.repeat(list("uvw"), [20, 20, 40])})
    table["y"] = 10 * table["x"] + 0.3 * (table["g"] == "w")
    settings = {"calibration": "alone", "test_fraction": 0, "l2": 1e-4}
    result = dro.calibrated_dro(table, "y", "g", **settings, **QUICK)
    worst = means(result.report.data["summary"], "dro", "train_excess_risk")["worst"]
    assert worst == pytest.approx(0.15**2, abs=1e-4)
    assert result.model.problem.l2 == 1e-4


@pytest.mark.slow
def test_by_default_small_groups_with_the_same_rule_get_erm_and_one_with_its_own_is_lifted():
    # Fifty rows of 20 features are nearly separable, so each small group's own model fits noise.
    rng, group = np.random.default_rng(0), np.repeat(list("abcd"), [1000, 50, 50, 50])
    x = rng.normal(size=(len(group), 20))
    noise, table = rng.logistic(size=len(x)), pd.DataFrame(x).add_prefix("x").assign(g=group)
    labels = 2 * x[:, 0] + noise > 0, np.where(group == "d", x[:, 1] > 0, 2 * x[:, 0] + noise > 0)
    configs = [dro.Config(data=table.assign(y=y), label="y", groups="g", **BARE) for y in labels]
    results = sweep([dro.STUDY.trials(config)[0] for config in configs], 3, progress=False)
    (same, lifted), weights = results.final("params"), results.final("weights")
    assert_allclose(same[:, 1], same[:, 0], atol=1e-7)
    assert_allclose(weights[0], np.tile([1000, 50, 50, 50], (3, 1)) / 1150, rtol=1e-5)
    assert (weights[1, :, 3] > 0.15).all()
    assert not np.allclose(lifted[:, 1], lifted[:, 0], atol=0.1)


@pytest.mark.slow
def test_a_changed_launch_removes_the_model_of_the_last_one(workdir, tmp_path):
    copy = shutil.copytree(workdir, tmp_path / "copy")
    sweep(lambda key: 1.0, 1, workdir=copy, progress=False)
    assert {path.name for path in copy.glob("[!.]*.*")} == {"config.json"}
    (copy / "model.json").write_text("my own")
    sweep(lambda key: 2.0, 1, workdir=copy, progress=False)
    assert (copy / "model.json").exists()


@pytest.mark.slow
def test_borrowing_gives_the_risks_of_weighted_fits_by_scipy(tmp_path):
    settings = {"calibration": "alone", "borrow": 0.6, "min_rows": 0, "audit": "none"}
    result = dro.calibrated_dro(TABLE, "ill", "site", workdir=tmp_path, **settings, **QUICK)
    trains = (result.sample_weights["split"] == "train").to_numpy()
    x, groups = design(trains), pd.read_csv(tmp_path / "groups.csv")
    assert_allclose(groups["borrowed_share"], 0.6, rtol=1e-6)
    for group, row in groups.iterrows():
        own, held_out = trains & (group == GROUP), ~trains & (group == GROUP)
        theta, losses, _ = logistic_fit(x, 0.4 * own / own.sum() + 0.6 * trains / trains.sum())
        risk = losses[own].mean() + 0.005 * theta @ theta
        assert_allclose([row["calibration"], row["train_risk_borrowing"]], risk, atol=1e-3)
        expected = losses[held_out].mean() if held_out.any() else np.nan
        assert_allclose(row["test_risk_borrowing"], expected, atol=2e-3)
        assert_allclose(row["best_risk_alone"], logistic_fit(x, 1.0 * own)[2], atol=1e-5)
    assert "risk borrowing" in dro.STUDY.report(load(tmp_path)).to_markdown()
    assert len(dro.load_model(tmp_path).predict(TABLE)) == len(TABLE)


@pytest.mark.slow
def test_borrowing_nothing_gives_the_models_alone_in_the_targets_units():
    table = TABLE.assign(cost=100 * SIGNAL + 10 * np.sin(np.arange(len(TABLE))))
    data = dro.calibrated_dro(table, "cost", "site", audit="none", borrow=0, **QUICK).report.data
    groups, summary = data["groups"].set_index("group"), data["summary"]
    risk, excess = (
        pd.Series(means(summary, "erm", name))[groups.index]
        for name in ("test_risk", "test_excess_risk")
    )
    assert_allclose(groups["train_risk_borrowing"], groups["best_risk_alone"], rtol=1e-5)
    assert_allclose(groups["test_risk_borrowing"], risk - excess, rtol=1e-3)
    # The default rule still cross-fits, so it credits less than the gain in training.
    assert (groups["calibration"] > 1.01 * groups["best_risk_alone"]).all()


class Own(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.outputs)(nn.tanh(nn.Dense(4)(x)))


@pytest.mark.slow
def test_one_group_is_erm_and_an_own_model_is_saved_for_three_classes(tmp_path):
    table = TABLE.assign(
        one="only", band=pd.cut(TABLE["age"], [-99, 35, 45, 199], labels=list("abc"))
    )
    result = dro.calibrated_dro(
        table, "band", "one", model=Own, test_fraction=0, workdir=tmp_path, **QUICK
    )
    summary = result.report.data["summary"]
    assert "one group, so DRO is ERM" in result.report.to_markdown()
    assert means(summary, "dro", "train_risk") == pytest.approx(
        means(summary, "erm", "train_risk"), abs=1e-3
    )
    assert (result.sample_weights["weight"] == 1).all()
    with pytest.raises(InputError, match="your own model"):
        dro.load_model(tmp_path)
    with pytest.raises(InputError, match="other parameters"):
        dro.load_model(tmp_path, "mlp")
    accuracy = np.mean(dro.load_model(tmp_path, Own).predict(table)["prediction"] == table["band"])
    assert accuracy == pytest.approx(means(summary, "dro", "train_accuracy")["all"])
    assert accuracy > 0.9


@pytest.mark.slow
def test_the_made_up_table_behaves_as_figure_3_1():
    config = resolve(dro.STUDY, "thesis", {"seeds": "2", "eval_every": "0"})
    report = dro.STUDY.run(config, progress=False)
    erm, robust = (means(report.data["summary"], m, "train_accuracy") for m in ("erm", "dro"))
    alone, together = special.ndtr([1.75, 1.75 * np.cos(np.radians(52.5))])
    assert [erm["majority"], robust["majority"]] == pytest.approx([alone, together], abs=0.02)
    # Three standard errors of the minority's 320 rows.
    assert robust["minority"] == pytest.approx(together, abs=0.06)
    assert erm["minority"] < 0.55
    assert config.calibration == "alone"
    assert "boundaries" in [plot.name for plot in report.plots]


@pytest.mark.slow
def test_a_network_gains_nothing_from_longer_training_than_erms():
    rows = majority_and_minority()[::20].assign(group="only")
    settings = {"model": "mlp", "hidden": (4,), "calibration": "none", **BARE}
    (trial,) = dro.STUDY.trials(dro.Config(data=rows, label="y", groups="group", **settings))
    rounds = trial.experiment.dro
    hurried = rounds.replace(problem=rounds.problem.replace(max_evaluations=3))
    _, metrics = jax.jit(run)(trial.experiment.replace(dro=hurried), jax.random.key(0), trial.data)
    erm, robust, alone = metrics["train_risk"][-1, :, 0].tolist()
    assert erm == pytest.approx(robust, abs=1e-5)
    assert erm < alone - 1e-3


MANY = pd.DataFrame(
    {"x": np.arange(6000) % 7, "ill": np.arange(6000) % 2, "site": np.arange(6000) // 2}
)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"groups": ()}, "Set groups.*age, dose, Site"),
        ({"groups": "sight"}, "Unknown group column"),
        ({"data": TABLE.assign(ill="no")}, "Every row has the label 'no'"),
        ({"data": MANY}, "3,000 groups, and the limit is 1,000"),
        ({"data": None}, "set data"),
        ({"data": TABLE.assign(s=2 * (GROUP == 2)), "split": "s"}, "'a_b & c' has no training"),
        ({"ignore": ("age", "dose", "job")}, "No column is left"),
        ({"calibration": "best"}, "Unknown calibration"),
        ({"calibration": "=1+1=0.2"}, "no coefficient for the group '<b>'"),
        ({"calibration": [0.1, 0.2]}, "each of the 5 groups"),
        ({"calibration": "0,0,0,0,x"}, "must be a number"),
        ({"calibration": "<b>=1,<B>=2"}, "twice"),
        ({"calibration": [0, 0, 0, 0, 1e39]}, "must lie between"),
        ({"borrow": (0.5, 2)}, "share to borrow must be at least 0 and at most 1"),
        ({"borrow": "much"}, "borrow must be a number"),
        ({"borrow": 0.5, "calibration": "none"}, "leave borrow out"),
        ({"model": "squared"}, "does not suit 2 classes"),
        ({"model": "hinge", "label": "dose"}, "does not suit a label that is a quantity"),
        ({"model": "hinge", "loss": "logistic"}, "cannot have"),
        ({"l2": -1}, "l2 must be at least 0"),
        ({"test_fraction": 1}, "test_fraction must"),
    ],
)
def test_a_mistake_is_refused_before_any_training(fields, message, tmp_path):
    fields = {"data": TABLE, "label": "ill", "groups": "site", "min_rows": 0} | fields
    with pytest.raises(InputError, match=message):
        dro.calibrated_dro(**fields, workdir=tmp_path / "workdir")
    assert not (tmp_path / "workdir").exists()


@pytest.mark.parametrize("classes", [[0, 1], ["false", "true"], ["007", "7"]])
def test_a_files_classes_are_numbers_only_if_they_are_written_so(classes, tmp_path):
    table = pd.DataFrame({"x": np.arange(40) / 3, "g": "a", "y": classes * 20})
    table.to_csv(tmp_path / "table.csv", index=False)
    assert (
        dro.load_data(dro.Config(data=tmp_path / "table.csv", label="y", groups="g")).classes
        == classes
    )
