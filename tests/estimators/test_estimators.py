import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from commands import python
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from ood_jax.errors import InputError
from ood_jax.estimators import DomainClassifier, DomainRegressor
from ood_jax.studies import domains

RNG = np.random.default_rng(0)
ENV = np.repeat(["a", "b", "c", "all"], [90, 70, 60, 80])
X = pd.DataFrame({"dose": RNG.normal(size=300), "job": RNG.choice(["vet", "cook", None], 300)})
TARGET = 100 + 10 * (X["dose"] + (X["job"] == "vet") + 0.3 * RNG.normal(size=300)).to_numpy()
Y = np.where(TARGET > 103, "ill", "well")
X.loc[::9, "dose"] = np.nan
SEEN = ENV != "all"
SMALL = {"model": "linear", "steps": 60, "eval_every": 10}


def classifier(**options):
    usual = {"hyperparameters": {"lr": 0.1}, "random_state": 0, **SMALL}
    return DomainClassifier(**{"algorithm": "vrex", **usual, **options})


@pytest.mark.slow
def test_a_fit_is_the_run_that_the_study_chooses(tmp_path):
    search = {"draws": 3, "hyperparameters": {"lr": 0.1}, "selection": "worst_group"}
    search["select_by"] = "log_loss"
    table = X.assign(y=Y, site=ENV)[SEEN]
    roles = {"label": "y", "env": "site", "test_envs": "none", "min_rows": 0}
    config = domains.Config(data=table, algorithms="vrex", seeds=2, **roles, **search, **SMALL)
    choices = domains.STUDY.run(config, tmp_path, progress=False).data["selection"]
    for seed in (0, 1):
        fitted = classifier(random_state=seed, **search).fit(X[SEEN], Y[SEEN], ENV[SEEN])
        assert fitted.step_ == choices["step"][seed]
        expected = domains.load_model(tmp_path, seed=seed).predict_proba(X)
        assert_allclose(fitted.predict_proba(X), expected, atol=1e-4)


@pytest.mark.slow
def test_environments_are_routed_through_a_pipeline_and_a_search():
    # vrex refuses to fit without env, so a lost one would fail.
    pipeline = make_pipeline(FunctionTransformer(), classifier())
    grid = {"domainclassifier__hyperparameters": [{"lr": 0.0}, {"lr": 0.1}]}
    folds = {"cv": LeaveOneGroupOut(), "error_score": "raise"}
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_validate(pipeline, X, Y, params={"env": ENV, "groups": ENV}, **folds)
        search = GridSearchCV(pipeline, grid, refit=False, **folds).fit(X, Y, env=ENV, groups=ENV)
    by_hand = [
        classifier().fit(X[~out], Y[~out], ENV[~out]).score(X[out], Y[out])
        for out in (name == ENV for name in np.unique(ENV))
    ]
    assert scores["test_score"].tolist() == by_hand
    assert min(by_hand) > 0.75
    assert (search.best_index_, search.best_score_) == (1, np.mean(by_hand))


@pytest.mark.slow
def test_new_rows_and_seeds():
    def fit(seed):
        return classifier(random_state=seed).fit(X[SEEN], Y[SEEN], pd.Series(ENV[SEEN]))

    fitted = fit(0)
    expected = fitted.predict_proba(X)
    assert fitted.classes_.tolist() == ["ill", "well"]
    assert_array_equal(fit(0).predict_proba(X), expected)
    assert not np.allclose(fit(np.random.RandomState(0)).predict_proba(X), expected)
    assert_allclose(fitted.predict_proba(pd.concat([X] * 4)), np.tile(expected, (4, 1)), 1e-6)
    assert np.isfinite(fitted.predict_proba(X.assign(job="spy", dose=np.nan))).all()
    with pytest.warns(UserWarning, match="valid feature names"):
        assert_array_equal(fitted.predict_proba(X.to_numpy()), expected)
    with pytest.raises(ValueError, match="feature names should match"):
        fitted.predict(X[["job", "dose"]])
    with pytest.raises(InputError, match="diverged"):
        fitted.set_params(hyperparameters={"lr": 1e38}).fit(X[SEEN], Y[SEEN], ENV[SEEN])
    with pytest.raises(NotFittedError):
        fitted.predict(X)


@pytest.mark.slow
@pytest.mark.trains
def test_a_users_method_and_model_pickle_into_another_process(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "import flax.linen as nn\nfrom ood_jax.algorithms import DFR\n"
        "class Mine(DFR): pass\n"
        "class Net(nn.Module):\n"
        "    outputs: int\n"
        "    @nn.compact\n"
        "    def __call__(self, x): return nn.Dense(self.outputs)(x), x\n"
    )
    monkeypatch.chdir(tmp_path)
    own = DomainRegressor("mine.py:Mine", model="mine.py:Net", steps=2, random_state=0)
    fitted = own.fit(X, TARGET), classifier().fit(X[SEEN], Y[SEEN], ENV[SEEN])
    assert own.score(X, TARGET) > 0.7  # Two steps learn nothing, so this is the refitted head.
    (tmp_path / "fitted").write_bytes(pickle.dumps((X, *fitted)))
    program = (
        "import pickle, sys, numpy as np; x, a, b = pickle.load(open(sys.argv[1], 'rb'));"
        "np.save(sys.argv[1], np.c_[a.predict(x), b.predict_proba(x)])"
    )
    python("-c", program, tmp_path / "fitted", cwd=tmp_path.parent)
    expected = np.c_[own.predict(X), fitted[1].predict_proba(X)]
    assert_array_equal(np.load(tmp_path / "fitted.npy"), expected)


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        ({}, {"env": None}, "Give fit each row's environment"),
        ({}, {"env": ENV[1:]}, "env must have shape"),
        ({}, {"y": np.where(SEEN, Y, None)}, "no label in row 220"),
        ({"algorithm": "vrx"}, {}, "Did you mean 'vrex'"),
        ({"algorithm": "boosted_trees", "hyperparameters": None}, {}, "scikit-learn's own"),
        ({"hyperparameters": {"lr": [1, 2]}}, {}, "GridSearchCV"),
        ({"selection": "oracle"}, {}, "Unknown selection"),
        ({"validation_fraction": 0}, {}, "needs validation rows"),
        ({"random_state": -1}, {}, "random_state"),
        ({"ignore": ["site"]}, {}, "Unknown ignored column"),
        ({"numeric": ["dose"]}, {"X": X[["dose"]].to_numpy()}, "for a DataFrame"),
    ],
)
def test_a_mistake_is_refused_before_training(options, given, message):
    with pytest.raises(InputError, match=message):
        classifier(**options).fit(**{"X": X, "y": Y, "env": ENV, **given})
