"""test_envs=none, which trains on every environment."""

import numpy as np
import pandas as pd
import pytest

from ood_jax.data import Dataset
from ood_jax.errors import InputError
from ood_jax.studies import domains

RNG = np.random.default_rng(0)
ENV = np.repeat(list("abc"), [100, 60, 40])
X = RNG.normal(size=(200, 3))
Y = (X[:, 0] + 0.7 * RNG.normal(size=200) > 0).astype(int)
SMALL = {"algorithms": "erm", "model": "linear", "seeds": 2, "draws": 2, "steps": 20}


def config(**fields):
    return domains.Config(**{"data": (X, Y, ENV), "test_envs": "none", **SMALL, **fields})


def described(**fields):
    return domains.STUDY.describe(config(**fields))


@pytest.mark.slow
def test_every_environment_trains_and_validation_rows_select(tmp_path):
    settings = config(eval_every=10, algorithms=("erm", "coral"))
    report = domains.STUDY.run(settings, tmp_path, progress=False)
    best = np.zeros(2)
    for record in report.results.records.values():
        total, rows = (np.sum(record.metrics[name], axis=-1) for name in ("total", "rows"))
        assert rows[0].tolist() == [[80, 48, 32], [20, 12, 8], [0, 0, 0]]
        best[record.seed] = max(best[record.seed], (total[:, 1] / rows[:, 1]).mean(axis=1).max())
    summary = pd.read_csv(tmp_path / "summary.csv").set_index("metric")
    assert {"validation_accuracy", "train_accuracy"} <= set(summary.index)
    assert not summary.index.str.startswith("test").any()
    assert set(summary["test_env"]) == {"none"}
    assert summary.loc["validation_accuracy", "mean"] == pytest.approx(best.mean())
    assert "there is no test" in report.tables[0].caption
    assert report.tables[0].cells.iloc[1].tolist()[:2] == ["coral", "n/a"]
    assert report.tables[1].cells.columns.tolist() == ["algorithm", "a", "b", "c", "group labels"]


@pytest.mark.parametrize("name", ["none", "None"])
def test_an_environment_with_that_name_is_held_out(name):
    about = described(data=(X, Y, pd.Categorical(np.where(ENV == "c", name, ENV))))
    assert [about["environments"][env] for env in about["tests"][0]["tested"]] == [name]
    assert any("give that one another name" in note for note in about["notes"])


def test_marked_test_rows_train_and_a_table_needs_no_environments():
    about = described(data=Dataset.from_arrays(X, Y, ENV, split=2 * (ENV == "c")))
    assert (about["tests"][0]["trained"], about["tests"][0]["tested"]) == ([0, 1, 2], [])
    assert any("40 rows that the data marks" in note for note in about["notes"])
    assert described(data=pd.DataFrame({"x": X[:, 0], "y": Y}), label="y")["rows"] == 200


def test_pythons_none_leaves_the_field_unset():
    assert len(described(test_envs=None)["tests"]) == 3


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"selection": "oracle"}, "reads test rows"), ({"test_envs": ("none", "a")}, "other names")],
)
def test_what_needs_a_test_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        described(**fields)
