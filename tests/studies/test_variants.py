"""Lists of hyperparameters, in the domains and linear studies."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from flax import struct

from ood_jax import algorithms as alg
from ood_jax import sweep
from ood_jax.errors import InputError
from ood_jax.launch.settings import resolve
from ood_jax.studies import domains, linear, rank
from ood_jax.studies.shared.hyperparameters import Variant
from ood_jax.studies.shared.variants import baseline_pairs, keyed

RNG = np.random.default_rng(0)
ENV = np.repeat(list("abc"), 100)
X = RNG.normal(size=(300, 3))
Y = X[:, 0] + 0.7 * RNG.normal(size=300)
SMALL = {"data": (X, Y, ENV), "test_envs": "c", "model": "linear", "seeds": 2, "draws": 2}
SMALL |= {"algorithms": ("erm", "sd"), "steps": 20, "eval_every": 10}
LINEAR = {"problems": "example1", "n_samples": 50, "seeds": 2, "draws": 2, "steps": 30}


def names(hyperparameters, algorithms=("erm", "vrex")):
    config = domains.Config(algorithms=algorithms, hyperparameters=hyperparameters)
    return [method.name for method in config.methods]


@pytest.mark.parametrize(
    "given",
    [
        "vrex_weight=1,10,lr=0.1",
        "lr=0.1, vrex.vrex_weight=[1, 10]",
        "vrex_weight=1 10 1.0",
        {"vrex_weight": [1, 10], "lr": [0.1]},
        {"vrex": {"vrex_weight": (1.0, 10.0)}},
        {"vrex.vrex_weight": np.logspace(0, 1, 2)},
        {"vrex_weight": range(1, 11, 9)},
    ],
)
def test_a_list_makes_variants_of_the_methods_that_have_the_field(given):
    assert names(given) == ["erm", "vrex vrex_weight=1", "vrex vrex_weight=10"]


def test_several_lists_make_a_grid_and_a_config_file_may_hold_them(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from ml_collections import ConfigDict\n"
        "def get_config():\n"
        "    values = {'lr': [1e-5, 0.1], 'erm': {'batch_norm': [False, True]}}\n"
        "    return ConfigDict({'algorithms': ['erm'], 'hyperparameters': values})\n"
    )
    methods = resolve(domains.STUDY, str(tmp_path / "mine.py"), {}).methods
    grid = [(lr, norm) for lr in (1e-5, 0.1) for norm in (False, True)]
    assert [(method.fixed["lr"], method.setup.batch_norm) for method in methods] == grid
    assert methods[1].name == "erm lr=1e-05 batch_norm=true"


@pytest.mark.parametrize(
    ("given", "widths"),
    [
        ("hidden=8 4", [(8, 4)]),
        ("hidden=[8, 4]", [(8, 4)]),
        ({"hidden": [8, 4]}, [(8, 4)]),
        ("hidden=[8],[4]", [(8,), (4,)]),
        ("hidden=8 8,4", [(8, 8), (4,)]),
        ("hidden=[8 8,4]", [(8, 8), (4,)]),
        ("hidden=[[8,8],[4]]", [(8, 8), (4,)]),
        ({"hidden": [[8, 8], [4]]}, [(8, 8), (4,)]),
    ],
)
def test_the_widths_of_one_model_are_no_list(given, widths):
    config = domains.Config(algorithms="erm", hyperparameters=given)
    assert [method.setup.hidden for method in config.methods] == widths


def test_a_users_field_that_holds_several_values_is_no_list():
    class Mine(alg.ERM):
        betas: tuple[float, ...] = struct.field(pytree_node=False, default=(0.9, 0.99))

    assert names({"betas": (0.5, 0.9)}, [Mine]) == ["Mine"]
    assert names({"betas": [(0.5, 0.9), (0, 1)]}, [Mine]) == [
        "Mine betas=0.5 0.9",
        "Mine betas=0 1",
    ]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("lr=0,01", "ambiguous"),
        ("vrex_weight=1,000", "ambiguous"),
        ("anneal_step=1,500", "ambiguous"),
        ("hidden=64,64", "ambiguous"),
        ("hidden=[64],32", "in brackets"),
        ("lr=0.1,fast", "must be a number"),
        ("lr=0.1,-1", "at least 0"),
        ("lr=[]", "empty"),
        ("0.1,lr=1", "look like"),
        ({"lr": [0.1, alg.Uniform(0, 1)]}, "may hold numbers"),
        ({"lr": range(1, 100), "weight_decay": range(100)}, "9,900 variants"),
    ],
)
def test_a_bad_list_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        names(given)


def test_a_method_is_compared_with_every_baseline_that_shares_its_values():
    listed = [Variant("erm", {"lr": lr}) for lr in (1, 2)] + [Variant("sd", {"lr": 2, "w": 0})]
    variants = {variant.name: variant for variant in listed}
    assert baseline_pairs([*variants, "iga"], "erm", variants) == [
        ("sd lr=2 w=0", "erm lr=2"),
        ("iga", "erm lr=1"),
        ("iga", "erm lr=2"),
    ]


def test_a_key_column_takes_no_other_columns_name():
    variants = {"a n=1": Variant("a", {"n": 1})}
    frame = keyed(pd.DataFrame({"algorithm": ["a n=1", "b"], "n": [3, 3]}), variants)
    assert frame.to_csv(index=False).splitlines() == [
        "algorithm,hyperparameter n,n",
        "a,1,3",
        "b,,3",
    ]


def test_a_key_columns_type_does_not_depend_on_the_frames_rows():
    variants = {"a": Variant("a", {"rate": 0.5, "size": 1, "hidden": (8,)})}
    own, other = (keyed(pd.DataFrame({"algorithm": [name]}), variants) for name in "ab")
    assert own.dtypes.tolist() == other.dtypes.tolist()


@pytest.mark.slow
def test_each_value_gives_what_it_gives_alone_and_all_share_a_compilation(tmp_path):
    config = domains.Config(**SMALL, hyperparameters="sd_weight=0.01,10")
    report = domains.STUDY.run(config, tmp_path / "list", progress=False)
    summary = pd.read_csv(tmp_path / "list/summary.csv")
    assert list(summary)[:4] == ["algorithm", "sd_weight", "selection", "test_env"]
    assert list(summary)[-4:] == ["metric", "mean", "std", "n"]
    assert summary.query("algorithm == 'erm'")["sd_weight"].isna().all()
    assert (tmp_path / "list/plot-test-training_domain-by-sd_weight.png").exists()
    assert report.tables[0].cells["sd_weight"].tolist() == ["", "0.01", "10"]
    for name in ("groups", "selection"):
        assert set(report.data[name]["sd_weight"].dropna()) == {0.01, 10}
    assert domains.STUDY.report(sweep.load(tmp_path / "list")).to_markdown() == report.to_markdown()

    rank.STUDY.run(rank.Config(results=str(tmp_path / "list")), tmp_path / "ranks")
    ranked = set(pd.read_csv(tmp_path / "ranks/ranks.csv")["algorithm"])
    assert ranked == {"erm", "sd sd_weight=0.01", "sd sd_weight=10"}

    alone = dataclasses.replace(config, hyperparameters="sd_weight=10")
    theirs = domains.STUDY.run(alone, tmp_path / "list", progress=False)
    assert theirs.results.effort.runs == 0
    ours = report.data["summary"].query("sd_weight == 10")["mean"]
    assert ours.tolist() == theirs.data["summary"].query("algorithm == 'sd'")["mean"].tolist()
    # The runs of both values are in one chunk, which one program trains.
    chunks = domains.STUDY.dry_run(dataclasses.replace(config, algorithms="sd")).splitlines()[3:]
    assert [line.split("; cpu")[0] for line in chunks] == ["  Chunks: 1; runs in each: up to 8"]


@pytest.mark.slow
def test_the_linear_study_takes_lists(tmp_path):
    class Mine(alg.ERM):
        pass

    fields = {"algorithms": ("erm", "oracle", Mine), "hyperparameters": "lr=0.001,0.1"}
    report = linear.STUDY.run(linear.Config(**LINEAR, **fields), tmp_path, progress=False)
    summary = pd.read_csv(tmp_path / "summary.csv")
    assert list(summary) == ["problem", "algorithm", "lr", "env", "metric", "mean", "std", "n"]
    errors = summary.query("env == 'all' and metric == 'test_error'")
    errors = errors.set_index(["algorithm", "lr"])["mean"]
    assert errors["erm", 0.1] == errors["Mine", 0.1] != errors["oracle", 0.1]
    assert errors["erm", 0.1] != errors["erm", 0.001]
    compared = report.data["comparisons"].query("algorithm == 'Mine'")
    assert compared[["lr", "baseline", "difference"]].to_numpy().tolist() == [
        [0.001, "erm lr=0.001", 0],
        [0.1, "erm lr=0.1", 0],
    ]
    assert (tmp_path / "plot-test_error-by-lr.png").exists()
    assert linear.STUDY.report(sweep.load(tmp_path)).to_markdown() == report.to_markdown()


def test_fixing_a_linear_hyperparameter_changes_no_other():
    def draws(**fields):
        trials = linear.STUDY.trials(linear.Config(**LINEAR, algorithms="irm_v1", **fields))
        return [trial.labels["hyperparameters"] for trial in trials]

    assert draws(hyperparameters="lr=0.5") == [draw | {"lr": 0.5} for draw in draws()]
    assert [draw["lr"] for draw in draws(hyperparameters={"lr": alg.Choice((0.5,))})] == [1e-3, 0.5]
    with pytest.raises(InputError, match="at most 1"):
        draws(hyperparameters="irm_weight=0.5,10")
    with pytest.raises(InputError, match="never comes on"):
        draws(hyperparameters="anneal_step=30")
