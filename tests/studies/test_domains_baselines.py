"""The baselines of the domains study, against scikit-learn fitted by hand on a network's rows."""

import dataclasses
import textwrap

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from threadpoolctl import threadpool_limits

from ood_jax import sweep
from ood_jax.algorithms import LogUniform
from ood_jax.configs.domains import domainbed, fine_tune, quick
from ood_jax.data.splits import TEST, TRAIN, VALIDATION
from ood_jax.errors import InputError
from ood_jax.studies import domains
from ood_jax.studies.domains.experiment.baselines import kept_outputs
from ood_jax.studies.domains.trials.fitted.catalogue import Catalogue
from ood_jax.studies.shared.fingerprints import fingerprint

FEW = {"boosted_trees": {"max_iter": 5}}
GENERATE = jax.jit(sweep.generate)


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    with threadpool_limits(1, "openmp"):
        yield


def make_table():
    rng = np.random.default_rng(0)
    site, job = rng.choice(["a", "b", "c"], 600), rng.choice(["cook", "nurse", "vet"], 600)
    age = rng.normal(50, 10, 600)
    amount = (age - 50) / 10 + (job == "nurse") + rng.normal(0, 0.5, 600)
    table = pd.DataFrame({"site": site, "age": age, "job": job, "amount": amount})
    table["kind"] = np.array(["low", "mid", "top"])[np.digitize(amount, [0, 1])]
    table.loc[rng.random(600) < 0.1, "age"] = np.nan
    table.loc[(site == "c") & (rng.random(600) < 0.2), "job"] = "spy"
    return table


TABLE = make_table()


def config(label="kind", **fields):
    other = "amount" if label == "kind" else "kind"
    usual = {"data": TABLE, "label": label, "env": "site", "ignore": other, "test_envs": "c"}
    usual |= {"seeds": 2, "draws": 1, "steps": 10, "eval_every": 5, "model": "linear"}
    return domains.Config(**usual | fields)


def parts(settings, seed, held_out=(2,)):
    """The rows that a network of that seed trains, validates and tests on."""
    network = dataclasses.replace(settings, algorithms="erm", hyperparameters=None)
    trial = next(t for t in domains.STUDY.trials(network) if t.labels["held_out"] == held_out)
    _, split = GENERATE(trial.data, jax.random.key(seed))
    ends = np.cumsum(np.sum(split.counts, axis=(1, 2)))
    return [np.sort(rows) for rows in np.split(np.asarray(split.order), ends[:3])[:3]]


def value(report, algorithm, metric, rule="training_domain"):
    rows = report.data["seeds"].query("task == 'c' and metric == @metric")
    return rows.query("algorithm == @algorithm and selection == @rule")["value"].to_numpy()


def one_hot(dataset, training):
    """Age, whether it is missing, and the jobs that training has."""
    numbers, jobs = dataset.x[:, :2], dataset.x[:, 2:]
    scaled = (numbers - np.nanmean(numbers[training], 0)) / np.nanstd(numbers[training], 0)
    return np.hstack([np.nan_to_num(scaled), jobs == np.unique(jobs[training])])


@pytest.fixture(scope="module")
def classified(tmp_path_factory):
    settings = config(
        algorithms=["erm", "baselines", ("logistic", LogisticRegression()), RidgeClassifier],
        selection=["training_domain", "leave_one_domain_out", "last_step"],
        hyperparameters={"boosted_trees": {"max_iter": 5, "random_state": 0}},
        draws=3,
        metrics="log_loss",
    )
    workdir = tmp_path_factory.mktemp("baselines")
    return settings, workdir, domains.STUDY.run(settings, workdir, progress=False)


@pytest.mark.slow
def test_classifiers_equal_those_fitted_by_hand_under_each_rule(classified):
    settings, _, report = classified
    dataset = domains.load_data(settings).dataset
    x, y, draws = dataset.x, dataset.y, settings.methods[2].draws(3)
    assert draws[0] == {"max_iter": 5, "random_state": 0}

    def trees(values, rows):
        model = HistGradientBoostingClassifier(categorical_features=[2], **values)
        return model.fit(x[rows], y[rows])

    def score(model, rows, envs):
        own = [rows[dataset.env[rows] == env] for env in envs]
        return np.mean([model.score(x[one], y[one]) for one in own])

    for seed in range(2):
        training, validation, test = parts(settings, seed)
        models = [trees(values, training) for values in draws]
        left_out = {env: parts(settings, seed, (env, 2)) for env in (0, 1)}
        scores = {
            "training_domain": [score(model, validation, [0, 1]) for model in models],
            "leave_one_domain_out": [
                sum(score(trees(v, rows[TRAIN]), rows[TEST], [e]) for e, rows in left_out.items())
                for v in draws
            ],
        }
        scores["last_step"] = scores["training_domain"]
        for rule, by_draw in scores.items():
            expected = score(models[np.argmax(by_draw)], test, [2])
            assert value(report, "boosted_trees", "test_accuracy", rule)[seed] == expected
        majority = np.bincount(y[training]).argmax()
        assert value(report, "constant", "test_accuracy")[seed] == np.mean(y[test] == majority)
        inputs = one_hot(dataset, training)
        for name, kind in (("logistic", LogisticRegression), ("RidgeClassifier", RidgeClassifier)):
            expected = kind().fit(inputs[training], y[training]).score(inputs[test], y[test])
            assert value(report, name, "test_accuracy")[seed] == expected


@pytest.mark.slow
def test_records_count_the_rows_that_the_networks_count(classified):
    frame = classified[2].results.to_frame().assign(held_out=lambda f: f["held_out"].map(tuple))
    assert frame["algorithm"].nunique() == 5
    for _, runs in frame.groupby(["held_out", "seed"]):
        assert runs["rows"].map(str).nunique() == runs["training_rows"].map(str).nunique() == 1
    draws = frame.groupby("algorithm")["draw"].nunique()
    assert (draws["boosted_trees"], draws["constant"], draws["logistic"]) == (3, 1, 1)


@pytest.mark.slow
def test_the_report_says_how_baselines_differ_and_a_second_launch_fits_nothing(classified):
    settings, workdir, report = classified
    notes = " ".join(report.notes)
    assert "Sampler: balanced. Fitted to all training rows at once" in notes
    assert "RidgeClassifier has no predict_proba" in notes
    assert "warm-up" not in report.to_markdown()
    curves = next(plot for plot in report.plots if plot.name == "curves-training_domain")
    level = [line for line in curves.figure.axes[0].lines if line.get_linestyle() == "--"]
    assert [list(line.get_xdata()) for line in level] == [[5, 10]] * 3
    assert level[0].get_ydata()[0] == pytest.approx(
        value(report, "boosted_trees", "test_accuracy").mean()
    )
    assert domains.STUDY.run(settings, workdir, progress=False).results.effort.runs == 0


@pytest.mark.slow
def test_loaded_baselines_give_the_scored_outputs_and_an_estimator_is_refused(classified):
    settings, workdir, report = classified
    dataset, (training, _, test) = domains.load_data(settings).dataset, parts(settings, 1)
    chosen = report.data["selection"].query("selection == 'training_domain' and seed == 1")
    (draw,) = chosen.query("algorithm == 'boosted_trees'")["draw"]
    by_hand = HistGradientBoostingClassifier(categorical_features=[2])
    by_hand.set_params(**settings.methods[2].draws(3)[draw])
    by_hand.fit(dataset.x[training], dataset.y[training])
    trees = domains.load_model(workdir, "boosted_trees", seed=1)
    new = TABLE.iloc[test]
    np.testing.assert_allclose(trees.predict_proba(new), by_hand.predict_proba(dataset.x[test]))
    expected = log_loss(dataset.y[test], by_hand.predict_proba(dataset.x[test]))
    assert value(report, "boosted_trees", "test_log_loss")[1] == pytest.approx(expected)
    written = pd.read_parquet(workdir / "predictions.parquet")
    written = written.query("selection == 'training_domain' and seed == 1")
    assert written.groupby("algorithm", observed=True).size().tolist() == [len(test)] * 5
    own = written.query("algorithm == 'boosted_trees'")
    assert own["prediction"].tolist() == trees.predict(new).tolist()
    assert "logistic" in set(report.data["comparisons"]["algorithm"])
    accuracy = np.mean(trees.predict(new) == new["kind"])
    assert accuracy == value(report, "boosted_trees", "test_accuracy")[1]
    assert (trees.predictions(new)["unseen"].str.contains("spy") == (new["job"] == "spy")).all()
    shares = TABLE["kind"].iloc[training].value_counts(normalize=True).sort_index()
    constant = domains.load_model(workdir, "constant", seed=1)
    np.testing.assert_allclose(constant.predict_proba(new[:2]), [shares, shares])

    with pytest.raises(InputError, match="logistic is your own estimator"):
        domains.load_model(workdir, "logistic")
    catalogue = Catalogue.read(workdir / "model.json")
    best = [one._replace(score=2.0) for one in catalogue.models if one.method == "logistic"]
    others = [one for one in catalogue.models if one.method != "logistic"]
    entry, said = dataclasses.replace(catalogue, models=best + others).choose(None, None, 0, None)
    assert entry.spec
    assert "leaves out logistic, RidgeClassifier" in said
    with pytest.raises(InputError, match=r"no model.*leaves out logistic"):
        dataclasses.replace(catalogue, models=best).choose(None, None, 0, None)


@pytest.mark.slow
def test_regressors_equal_those_fitted_by_hand_and_their_files_apply_them():
    settings = config("amount", algorithms=["baselines", Ridge()], hyperparameters=FEW, seeds=1)
    report = domains.STUDY.run(settings, progress=False)
    dataset, (training, _, test) = domains.load_data(settings).dataset, parts(settings, 0)
    x, y, inputs = dataset.x, dataset.y, one_hot(dataset, training)
    trees = HistGradientBoostingRegressor(max_iter=5, categorical_features=[2])
    expected = {
        "constant": np.full(len(test), y[training].mean(dtype=float)),
        "boosted_trees": trees.fit(x[training], y[training]).predict(x[test]),
        "Ridge": Ridge().fit(inputs[training], y[training]).predict(inputs[test]),
    }
    results = report.results
    for trial in results.trials:
        name = trial.labels["algorithm"]
        error = np.mean((expected[name] - y[test]) ** 2)
        assert value(report, name, "test_mse") == pytest.approx(error, rel=1e-5)
        arrays = results.kept(results.records[f"{trial.id}-0"], 1).arrays
        np.testing.assert_array_equal(arrays["test/row"], test)
        if name != "Ridge":
            np.testing.assert_array_equal(arrays["test/outputs"][:, 0], expected[name])
            np.testing.assert_array_equal(kept_outputs(arrays, x[test])[:, 0], expected[name])


class Answers(ClassifierMixin, BaseEstimator):
    """Has neither probabilities nor a decision function."""

    def fit(self, x, y):
        self.inner_ = LogisticRegression().fit(x, y)
        return self

    def predict(self, x):
        return self.inner_.predict(x)


@pytest.fixture(scope="module")
def split_data():
    """The rows and the split of seed 0."""
    (trial,) = domains.STUDY.trials(config(algorithms="constant"))
    return jax.device_get(GENERATE(trial.data, jax.random.key(0)))


def fitted(algorithm, data, seed=0, **fields):
    (trial,) = domains.STUDY.trials(config(algorithms=[algorithm], **fields))
    return sweep.run(trial.experiment, jax.random.key(seed), data)


@pytest.mark.slow
@pytest.mark.parametrize("absent", [[0], [1], [0, 2]])
@pytest.mark.parametrize("name", ["boosted_trees", LogisticRegression, RidgeClassifier, Answers])
def test_a_class_that_training_lacks_is_never_predicted(split_data, name, absent):
    rows, split = split_data
    present = np.setdiff1d(range(3), absent)
    y = np.where(rows.env == 2, rows.y, present[(rows.y > 0) * (len(present) - 1)])
    state, _ = fitted(name, (rows.replace(y=y), split), hyperparameters=FEW)
    outputs = state.outputs(np.arange(600))
    shares = jax.nn.softmax(outputs)
    assert np.isfinite(outputs).all()
    assert not shares[:, absent].any()
    assert np.mean(outputs.argmax(axis=1)[rows.env < 2] == y[rows.env < 2]) > 0.72


@pytest.mark.slow
def test_the_seed_fixes_every_part_that_is_random(split_data):
    forest = make_pipeline(RandomForestClassifier(3))

    def outputs(estimator, seed):
        return fitted(estimator, split_data, seed)[0].outputs(np.arange(600))

    np.testing.assert_array_equal(outputs(forest, 1), outputs(forest, 1))
    assert (outputs(forest, 1) != outputs(forest, 2)).any()
    assert forest[0].random_state is None
    own = RandomForestClassifier(3, random_state=5)
    np.testing.assert_array_equal(outputs(own, 1), outputs(own, 2))


@pytest.mark.slow
def test_rows_that_do_not_train_have_no_say_in_the_fit(split_data):
    rows, split = split_data
    others = split.order[split.counts[TRAIN].sum() :]
    x, y = rows.x.copy(), rows.y.copy()
    x[others], y[others] = 0, 0
    assert split.counts[VALIDATION].sum() > 0
    for name in ("constant", "boosted_trees"):
        (first, _), (second, _) = (
            fitted(name, (one, split), hyperparameters=FEW)
            for one in (rows, rows.replace(x=x, y=y))
        )
        np.testing.assert_equal(first.arrays, second.arrays)


@pytest.mark.slow
def test_a_class_of_one_row_does_not_stop_the_trees_on_a_large_table():
    x = np.random.default_rng(0).normal(size=(10_100, 1))
    y = np.r_[2, x[1:, 0] > 0]
    data = {"data": (x, y, np.arange(len(x)) >= 10_050), "validation_fraction": 0}
    settings = domains.Config(
        **data,
        algorithms="boosted_trees",
        selection="last_step",
        test_envs="True",
        draws=1,
        hyperparameters=FEW,
        seeds=1,
    )
    summary = domains.STUDY.run(settings, progress=False).data["summary"]
    assert summary.query("metric == 'test_accuracy'")["mean"].min() > 0.9


def names(settings):
    return list(domains.STUDY.about(settings)["data"]["samplers"])


def test_words_for_several_algorithms():
    def of(algorithms):
        return [method.name for method in domains.Config(algorithms=algorithms).methods]

    both = ["constant", "boosted_trees"]
    assert of("all") == [*domains.ALGORITHMS, *both]
    assert of(quick.get_config().algorithms)[-2:] == both
    for protocol in (domainbed, fine_tune):
        assert of(protocol.get_config().algorithms) == list(domains.SETS["domainbed"])
    assert [len({*of(peer)}) for peer in ("domainbed", "subpopbench")] == [34, 21]
    assert of("recommended")[-2:] == both
    assert of(RandomForestClassifier()) == ["RandomForestClassifier"]


@pytest.mark.slow
def test_on_images_only_a_named_constant_runs():
    images = np.zeros((80, 4, 4, 3), np.uint8), np.arange(80) % 4 == 0, np.arange(80) // 40
    fields = {"data": images, "model": "linear", "draws": 1, "seeds": 1, "test_envs": "1"}
    assert names(domains.Config(**fields, algorithms=["erm", "baselines"])) == ["erm"]
    settings = domains.Config(**fields, algorithms=["baselines", "constant", RidgeClassifier])
    report = domains.STUDY.run(settings, progress=False)
    assert report.tables[0].cells["algorithm"].tolist() == ["constant", "RidgeClassifier"]
    assert report.tables[0].cells.iloc[1, 1] == "n/a"
    assert any("RidgeClassifier does not apply" in n and "4 by 4 by 3" in n for n in report.notes)
    for algorithm, message in (("baselines", "for tables"), ("boosted_trees", "Nothing to run")):
        with pytest.raises(InputError, match=message):
            names(domains.Config(**fields, algorithms=algorithm))


@pytest.mark.slow
def test_trees_read_frozen_features_and_only_the_constant_goes_with_fine_tuning(tmp_path):
    rng, y = np.random.default_rng(0), np.arange(80) % 2
    x = (rng.integers(0, 100, (80, 8, 8, 3)) + 150 * y[:, None, None, None]).astype(np.uint8)
    fields = {"data": (x, y, np.arange(80) // 40), "backbone": "random", "image_size": 32}
    fields |= {"algorithms": ["constant", "boosted_trees"], "draws": 1, "seeds": 1}
    fields |= {"test_envs": "1", "feature_cache": str(tmp_path / "features")}
    fields["hyperparameters"] = "boosted_trees.max_iter=2,boosted_trees.min_samples_leaf=5"
    report = domains.STUDY.run(domains.Config(**fields), tmp_path / "run", progress=False)
    written = pd.read_parquet(tmp_path / "run/predictions.parquet")
    written = written.query("algorithm == 'boosted_trees'")
    answers = domains.load_model(tmp_path / "run").predict(x[written["row"]])
    assert answers.tolist() == written["prediction"].tolist()
    assert np.mean(answers == y[written["row"]]) > 0.9
    assert "steps," not in report.tables[0].caption

    tuned = domains.STUDY.about(domains.Config(**fields, fine_tune=True))["data"]
    assert any("boosted_trees does not apply, as it cannot fine-tune" in n for n in tuned["notes"])


def test_hyperparameters_fix_search_and_list_values():
    def draws(algorithm, given):
        methods = domains.Config(algorithms=[algorithm], hyperparameters=given).methods
        return {method.name: method.draws(3) for method in methods}

    free = draws("boosted_trees", None)["boosted_trees"]
    assert free[0] == {}
    assert free[1] != free[2]
    fixed = draws("boosted_trees", "boosted_trees.learning_rate=0.2,boosted_trees.max_depth=none")
    assert fixed["boosted_trees"] == [
        one | {"learning_rate": 0.2, "max_depth": None} for one in free
    ]
    assert draws("sklearn.linear_model:Ridge", "Ridge.alpha=1,10,Ridge.solver=svd") == {
        f"Ridge alpha={alpha}": [{"alpha": alpha, "solver": "svd"}] for alpha in (1, 10)
    }
    first, *others = draws(Ridge, {"Ridge": {"alpha": LogUniform(1, 2)}})["Ridge"]
    assert first == {}
    assert [10 < one["alpha"] < 100 for one in others] == [True, True]
    network = "sklearn.neural_network:MLPRegressor"
    assert draws(network, "MLPRegressor.hidden_layer_sizes=8 4") == {
        "MLPRegressor": [{"hidden_layer_sizes": (8, 4)}]
    }
    methods = domains.Config(algorithms=["cvar_dro", Ridge], hyperparameters="alpha=0.5").methods
    assert [method.fixed for method in methods] == [{"alpha": 0.5}, {}]


@pytest.mark.parametrize(
    ("algorithms", "hyperparameters", "message"),
    [
        ("all", "learning_rate=0.1", "Did you mean 'lr'"),
        ("boosted_trees", "max_iter=5", "Did you mean 'boosted_trees.max_iter'"),
        ("boosted_trees", "boosted_trees.max_itr=5", "Did you mean 'max_iter'"),
        ("boosted_trees", "boosted_trees.max_iter=0", "'max_iter' parameter"),
        ("constant", "constant.lr=1", "constant has no hyperparameters"),
        (Ridge, None, "Ridge is no scikit-learn classifier"),
        (LogisticRegression(C=-1), None, "'C' parameter"),
        ("sklearn.pipeline:Pipeline", None, "name an instance"),
        ("sklearn.metrics:log_loss", None, "or a scikit-learn estimator"),
        ([("erm", Ridge())], None, "cannot be called 'erm'"),
        ([Ridge(), Ridge(2.0)], None, "Two different algorithms are named Ridge"),
    ],
)
def test_mistakes_are_refused_before_training(algorithms, hyperparameters, message):
    with pytest.raises(InputError, match=message):
        domains.STUDY.trials(config(algorithms=algorithms, hyperparameters=hyperparameters))


@pytest.mark.slow
def test_a_failed_fit_names_the_estimator(split_data):
    with pytest.raises(InputError, match="MultinomialNB failed: ValueError: Negative values"):
        fitted("sklearn.naive_bayes:MultinomialNB", split_data)


SOURCE = """
    import numpy as np
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    LIMIT = 3

    def clipped(x):
        return np.clip(x, -LIMIT, LIMIT)  # A comment.

    class Mine(LogisticRegression):
        def fit(self, x, y):
            return super().fit(x * 2, y)

    model = make_pipeline(FunctionTransformer(lambda x: clipped(x)), Mine(C=1.0))
"""


@pytest.mark.parametrize(
    ("old", "new", "same_settings", "same_code"),
    [
        ("A comment", "Another", True, True),
        ("C=1.0", "C=2.0", False, True),
        ("LIMIT = 3", "LIMIT = 4", True, False),
        ("-LIMIT", "LIMIT", True, False),
        ("x * 2", "x * 3", True, False),
    ],
)
def test_an_edit_to_an_estimators_file_is_noticed(tmp_path, old, new, same_settings, same_code):
    experiments = []
    for number, text in enumerate([SOURCE, SOURCE.replace(old, new)]):
        (path := tmp_path / f"mine{number}.py").write_text(textwrap.dedent(text))
        (trial,) = domains.STUDY.trials(config(algorithms=f"{path}:model"))
        assert trial.labels["algorithm"] == "model"
        experiments.append(trial.experiment)
    first, second = experiments
    assert (first.parameters == second.parameters) == same_settings
    assert (first.code() == second.code()) == same_code


def test_a_fingerprint_sees_closures_and_arrays():
    def scaling(factor):
        return FunctionTransformer(lambda x: x * factor)

    assert fingerprint(scaling(np.arange(99))) == fingerprint(scaling(np.arange(99)))
    assert fingerprint(scaling(np.arange(99))) != fingerprint(scaling(np.arange(1, 100)))
