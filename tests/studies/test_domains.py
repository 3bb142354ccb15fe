import dataclasses

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from ood_jax import algorithms as alg
from ood_jax.data import Dataset
from ood_jax.errors import InputError
from ood_jax.launch.settings import resolve
from ood_jax.studies import domains
from ood_jax.studies.domains.config import OFFICIAL, RULES
from ood_jax.sweep import load

RNG = np.random.default_rng(0)
ENV = np.repeat(list("abcd"), [150, 100, 60, 90])
X = RNG.normal(size=(400, 3))
Y = (X[:, 0] + 0.7 * RNG.normal(size=400) > 0).astype(int)
GENERAL = [rule for rule in RULES if rule != OFFICIAL]
SMALL = {"algorithms": "erm", "seeds": 2, "draws": 1, "steps": 20, "eval_every": 0}


def config(**fields):
    return domains.Config(**{"data": (X, Y, ENV), **SMALL, **fields})


def run(workdir=None, **fields):
    return domains.STUDY.run(config(**fields), workdir, progress=False)


def means(report, metric):
    rows = report.data["summary"].query("metric == @metric")
    return dict(zip(rows["test_env"], rows["mean"], strict=True))


@pytest.mark.slow
def test_each_kind_of_method_learns_and_records_its_sampler():
    x, names = X + np.outer(6 * Y - 3, [1, 0, 0]), ["erm_pooled", "group_dro", "vrex", "dfr"]
    report = run(data=(x, Y, ENV), test_envs="d", algorithms=names, seeds=1, steps=600)
    rows = report.data["summary"].query("metric == 'test_accuracy' and test_env == 'd'")
    assert rows["algorithm"].tolist() == names
    assert rows.query("mean < 0.95").empty, rows
    assert "dfr trains on validation data" in report.to_markdown()
    assert "Sampler: pooled; balanced for group_dro, vrex." in report.to_markdown()
    samplers = {r.config["experiment"]["sampler"]["kind"] for r in report.results.records.values()}
    assert samplers == {"balanced", "pooled"}
    (fitted,) = (
        r for r in report.results.records.values() if "l1" in r.config["experiment"]["learner"]
    )
    assert np.sum(fitted.metrics["rows"][0][1], axis=1).tolist() == [15, 10, 6, 18]


@pytest.mark.slow
def test_scrambling_the_test_labels_changes_no_choice_but_the_oracles():
    def choices(y):
        settings = {"draws": 6, "seeds": 4, "steps": 60, "eval_every": 10}
        report = run(data=(X, y, ENV), test_envs="d", selection=tuple(GENERAL), **settings)
        assert all(table.title.endswith(" selection") for table in report.tables)
        return dict(list(report.data["selection"].groupby("selection"))), report

    clean, before = choices(Y)
    scrambled, after = choices(np.where(ENV == "d", RNG.permutation(Y), Y))
    for rule in GENERAL:
        assert len(clean[rule]) == 4
        assert clean[rule].equals(scrambled[rule]) == (rule != "oracle")
    assert means(after, "test_accuracy")["d"] < means(before, "test_accuracy")["d"] - 0.1


@pytest.mark.slow
def test_no_fair_rule_reads_marked_test_rows_or_an_environment_that_only_tests():
    split = np.where(ENV == "d", np.resize([1, 2], 400), np.resize([0, 0, 1, 2], 400))
    rules = tuple(rule for rule in GENERAL if rule != "oracle")

    def report(y):
        data = Dataset.from_arrays(X, y, ENV, split=split)
        return run(data=data, selection=rules, draws=4, steps=60, eval_every=10, model="linear")

    clean, flipped = report(Y), report(np.where((split == 2) | (ENV == "d"), 1 - Y, Y))
    assert len(clean.data["selection"]) == 12
    assert clean.data["selection"].equals(flipped.data["selection"])
    assert means(clean, "validation_accuracy") == means(flipped, "validation_accuracy")
    assert means(flipped, "test_accuracy") == pytest.approx(
        {env: 1 - mean for env, mean in means(clean, "test_accuracy").items()}
    )
    assert "rows of d select nothing" in clean.to_markdown()


@pytest.mark.slow
def test_an_overflow_on_a_test_row_marks_no_run_as_diverged():
    y = np.where(ENV == "a", 1e30, X[:, 0])
    report = run(data=(X, y, ENV), test_envs="a", model="linear")
    assert (report.results.status == "ok").all()
    assert "test error of erm overflows" in report.to_markdown()


@pytest.mark.slow
def test_dfr_balances_the_groups_within_an_environment():
    # Without features the head is the balanced mean of the targets, 5, where the rows' mean is 1.
    group = np.arange(400) % 10 == 0
    data = Dataset.from_arrays(0 * X, 10.0 * group, split=np.arange(400) % 3, group=group)
    assert means(run(data=data, algorithms="dfr"), "test_mse")["all"] == pytest.approx(25, rel=0.01)


class Sowing(nn.Module):
    width: int = 8
    classes: int = 2

    @nn.compact
    def __call__(self, x):
        hidden = nn.Dense(self.width)(x)
        self.sow("losses", "size", hidden.sum())
        return nn.Dense(self.classes)(hidden), hidden.sum()


@pytest.mark.slow
def test_settings_that_change_what_a_row_means_are_noted():
    def notes(**fields):
        return " ".join(domains.STUDY.describe(config(**fields))["notes"])

    rule = {"selection": "leave_one_domain_out", "test_envs": ("a", "b")}
    assert "vrex has nothing to compare" in notes(algorithms="vrex", **rule)
    assert "needs two rows" in notes(algorithms="coral", batch_size=1)
    assert "50 different whole numbers" in notes(data=(X, np.arange(400) % 50, ENV))
    assert "dfr does not apply" in notes(algorithms=("erm", "dfr"), validation_fraction=0.01)
    assert not notes(model=Sowing())
    assert not run(model=Sowing(), test_envs="a").warnings


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "0 1 2 3"),
        ({"test_envs": ("B", "d")}, "13"),
        ({"test_envs": ("b", "d"), "in_turn": True}, "1 3"),
        ({"test_envs": "a", "selection": ("oracle", "worst_group")}, "0"),
        ({"test_envs": "a", "selection": "leave_one_domain_out"}, "0 01 02 03"),
        ({"selection": "leave_one_domain_out"}, "0 01 02 03 1 12 13 2 23 3"),
    ],
)
def test_only_the_runs_that_the_rule_needs_are_planned(fields, expected):
    trials = domains.STUDY.trials(config(**fields))
    assert sorted("".join(map(str, t.labels["held_out"])) for t in trials) == expected.split()


@dataclasses.dataclass(frozen=True)
class FirstFeature:
    """Answers with a feature, whatever it is trained on."""

    def init(self, key, x):
        return jnp.zeros(())

    def apply(self, params, x):
        return x[:, 0, 0] + 0 * params


def test_metrics_equal_a_count_by_hand_for_environments_held_out_together(tmp_path):
    y = np.where(ENV == "c", 1, Y)
    names = np.where(ENV == "c", "=c|<b>", ENV)
    fields = {"model": FirstFeature(), "loss": "logistic", "validation_fraction": 0}
    data = X[:, None], y, names
    report = run(tmp_path, data=data, test_envs=("=c|<b>", "d"), selection="last_step", **fields)
    is_right = (X[:, 0] > 0) == y
    c, d = (is_right[env == ENV].mean() for env in "cd")
    d0, d1 = (is_right[(ENV == "d") & (y == label)].mean() for label in (0, 1))
    share = y[:250].mean()
    expected = {
        "test_accuracy": (c, d, (c + d) / 2),
        "test_pooled_accuracy": (c, d, is_right[250:].mean()),
        "test_worst_group_accuracy": (c, min(d0, d1), min(c, d0, d1)),
        "test_balanced_accuracy": (c, (d0 + d1) / 2, (c + d0 + d1) / 3),
        "test_train_weighted_accuracy": (
            c,
            share * d1 + (1 - share) * d0,
            (share * (c + d1) + (1 - share) * d0) / (1 + share),
        ),
        "train_accuracy": [(is_right[:150].mean() + is_right[150:250].mean()) / 2] * 3,
    }
    for metric, values in expected.items():
        assert means(report, metric) == pytest.approx(
            dict(zip(["=c|<b>", "d", "all"], values, strict=True))
        )
    groups = pd.read_csv(tmp_path / "groups.csv")
    assert groups["rows"].tolist() == [0, 60, *np.bincount(y[310:])]
    assert_allclose(groups["mean"], [np.nan, c, d0, d1])
    assert groups["test_env"][0] == "'=c|<b>"
    assert "<b>" not in (tmp_path / "report.html").read_text()
    assert domains.STUDY.report(load(tmp_path)).to_markdown() == report.to_markdown()


@pytest.mark.slow
def test_a_table_with_its_own_split_is_regressed_in_its_own_units(tmp_path):
    frame = pd.DataFrame({"size": 1e4 + X[:, 0], "Home Site": ENV, "kind": np.where(Y, "x", "?")})
    frame["price"] = 5e4 + 300 * X[:, 0] + 200 * Y + 10 * X[:, 1]
    frame["fold"] = np.resize(["train", "Val", "train", "test"], 400)
    frame.to_csv(tmp_path / "homes.csv", sep=";", index=False)
    flags = {"data": str(tmp_path / "homes.csv"), "label": "price", "env": "home site"}
    flags |= {"split": "fold", "model": "linear", "algorithms": "erm_pooled", "batch_size": "0"}
    flags |= {"steps": "2000", "eval_every": "0", "draws": "1", "hyperparameters": "lr=0.01"}
    report = domains.STUDY.run(resolve(domains.STUDY, "smoke", flags), progress=False)
    design, fold = np.c_[X[:, 0], Y, np.ones(400)], frame["fold"]
    theta = np.linalg.lstsq(design[fold == "train"], frame["price"][fold == "train"])[0]
    errors = ((design @ theta - frame["price"]) ** 2)[fold == "test"].groupby(frame["Home Site"])
    assert means(report, "test_mse") == pytest.approx(
        {**errors.mean(), "all": errors.mean().mean()}, rel=0.01
    )
    assert means(report, "test_worst_group_mse")["all"] == pytest.approx(
        errors.mean().max(), rel=0.01
    )


@pytest.mark.slow
def test_a_network_learns_from_an_image_folder_and_the_same_files_in_a_table(tmp_path):
    listed = []
    for index in range(60):
        domain, is_red = ["Real World", "art", "sketch"][index % 3], index % 2
        path = tmp_path / "images" / domain / ["blue", "red"][is_red] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = RNG.integers(0, 80, (9, 11, 3)) + np.array([150 * is_red, 0, 150 - 150 * is_red])
        Image.fromarray(pixels.astype(np.uint8)).save(path)
        listed.append((path.relative_to(tmp_path).as_posix(), path.parent.name, domain))
    flags = {"data": str(tmp_path / "images"), "test_envs": "real world", "image_size": "8"}
    flags |= {"algorithms": "and_mask", "hidden": "16", "steps": "100", "seeds": "1"}
    from_folder = resolve(domains.STUDY, "smoke", flags)
    assert means(domains.STUDY.run(from_folder), "test_accuracy") == {"Real World": 1, "all": 1}
    pd.DataFrame(sorted(listed), columns=["filename", "y", "a"]).to_csv(tmp_path / "metadata.csv")
    columns = {"label": "y", "env": "a", "image_column": "filename"}
    from_table = dataclasses.replace(from_folder, data=tmp_path / "metadata.csv", **columns)
    assert (
        domains.load_data(from_table).dataset.x == domains.load_data(from_folder).dataset.x
    ).all()


def test_schedules_scale_with_the_run_unless_they_are_set():
    def values(name, **fields):
        fields |= {"test_envs": "a", "algorithms": "irm_v1", "draws": 4, "allow_warm_up": True}
        trials = domains.STUDY.trials(config(**fields))
        return np.array([trial.labels["hyperparameters"][name] for trial in trials])

    usual = values("anneal_step", steps=5000)
    assert usual[0] == 500
    assert values("anneal_step", steps=10_000).tolist() == list(2 * usual)
    assert values("anneal_step", steps=500).tolist() == [250, *usual[1:] // 10]
    assert values("anneal_step", hyperparameters="irm_v1.anneal_step=7").tolist() == [7] * 4
    assert (values("irm_weight", hyperparameters="lr=0.1") == values("irm_weight")).all()
    searched = values("lr", hyperparameters={"lr": alg.Choice((0.5,))})
    assert searched.tolist() == [1e-3, 0.5, 0.5, 0.5]
    assert set(values("form", batch_size=0)) == {"plain"}


@pytest.mark.slow
def test_a_diverged_draw_is_counted_and_never_chosen():
    report = run(
        data=(X, X[:, 0], ENV), test_envs="a", draws=2, hyperparameters={"lr": alg.Choice((1e30,))}
    )
    assert report.data["selection"]["draw"].tolist() == [0, 0]
    assert "(2 runs diverged)" in report.to_markdown(tables=1)


ONE_ENV = Dataset.from_arrays(X, Y)
FRAME = pd.DataFrame({"age": X[:, 0], "site": ENV, "ill": Y})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"test_envs": "e"}, "Unknown test environment 'e'.*a, b, c, d"),
        ({"test_envs": tuple("abcd")}, "No row is left to train on"),
        ({"data": ONE_ENV}, "one environment"),
        ({"data": (X, Y, np.arange(400)), "min_rows": 0}, "400 environments"),
        ({"data": (X, Y, np.where(Y, "All", "a"))}, "named 'all'"),
        ({"data": FRAME, "label": "il", "env": "site"}, "'ill'.*age, site, ill"),
        ({"data": FRAME, "label": "ill"}, "Set env.*age, site, ill"),
        ({"data": "no/such/folder"}, "no file or folder"),
        ({"data": None, "label": "ill"}, "data is not set"),
        ({"data": None, "recipe": "rotated"}, "needs data"),
        ({"algorithms": "irm"}, "Did you mean 'irm_v1'"),
        ({"algorithms": dict}, "Learner class"),
        ({"algorithms": "mldg", "test_envs": tuple("abc")}, "mldg does not apply.*at least two"),
        ({"algorithms": "eqrm", "sampler": "pooled"}, "pooled sampler makes one"),
        ({"algorithms": "jtt", "hyperparameters": "first_steps=20"}, "first model"),
        ({"algorithms": "vrex", "hyperparameters": "anneal_step=20"}, "never comes on.*set to 20"),
        ({"algorithms": "vrex", "test_envs": tuple("abc")}, "vrex does not apply.*at least two"),
        ({"algorithms": "group_dro", "sampler": "pooled"}, "pooled sampler makes one"),
        ({"algorithms": "coral", "model": "linear"}, "a linear model has none"),
        ({"algorithms": "irm_v1", "batch_size": 1}, "batch_size of at least 2"),
        ({"selection": "leave_one_domain_out", "test_envs": tuple("abc")}, "needs two training"),
        ({"validation_fraction": 0}, "training_domain rule needs validation rows"),
        ({"validation_fraction": 1}, "validation_fraction must"),
        ({"hyperparameters": "erm.lrr=1"}, "Did you mean 'lr'"),
        ({"hyperparameters": "learning_rate=1"}, "Did you mean 'lr'"),
        ({"hyperparameters": "irm_weight=1"}, "Unknown hyperparameter"),
        ({"hyperparameters": "lr=fast"}, "must be a number"),
        ({"hyperparameters": "lr=-1"}, "at least 0"),
        ({"hyperparameters": "vrex.lr=1"}, "vrex, which is not among"),
        ({"algorithms": "cvar_dro", "hyperparameters": "alpha=5"}, "at most 1"),
        ({"algorithms": "fishr", "hyperparameters": "ema=1"}, "below 1"),
        ({"model": "cnn"}, "needs images"),
        ({"data": (np.ones((400, 3, 8, 8)), Y, ENV)}, "channels come first"),
        ({"model": Sowing}, "first argument of Sowing"),
        ({"model": Sowing(), "algorithms": "coral"}, "reads the model's features"),
        ({"model": alg.LinearModel()}, r"need \(3, 2\)"),
        ({"model": FirstFeature()}, "fails on inputs of shape"),
        ({"model": FirstFeature(), "dropout": 0.1}, "built-in models"),
        ({"model": "missing.py:Net"}, "no file missing.py"),
        ({"loss": "squared"}, "does not suit"),
        ({"sampler": "group_balanced", "batch_size": 0}, "cannot be 0"),
    ],
)
def test_a_mistake_is_refused_before_any_training(fields, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run(tmp_path / "workdir", **fields)
    assert not (tmp_path / "workdir").exists()


def test_an_own_algorithms_field_needs_a_default():
    class Unset(alg.ERM):
        weight: float = dataclasses.field(kw_only=True)

    with pytest.raises(InputError, match="Give Unset's field weight a default"):
        domains.STUDY.trials(domains.Config(algorithms=(Unset,)))
