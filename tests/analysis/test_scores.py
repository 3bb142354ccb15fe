"""Selection and the table of scores, on made-up records and against plain loops."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ood_jax.analysis import Score, Scores, Summary, paired_bootstrap, select, settings_of
from ood_jax.errors import InputError
from ood_jax.sweep import Record, Results
from ood_jax.sweep.identity import run_id
from ood_jax.sweep.records import PlannedTrial


def sweep_of(accuracies, seeds):
    """By trial, such as "a0", and seed. None diverged, and a seed that is left out is missing."""
    trials = [PlannedTrial(name, {"model": name[0], "draw": int(name[1])}) for name in accuracies]
    runs = [
        Record(run_id(name, seed), seed, status, [1], {"accuracy": [value]}, {}, {}, "cpu")
        for name, values in accuracies.items()
        for seed, value in enumerate(values)
        for status in ["diverged" if value is None else "ok"]
    ]
    return Results(trials, list(range(seeds)), {run.run_id: run for run in runs}, {})


def best(results):
    return [select(one, one.final("accuracy")) for one in settings_of(results, ["model"])]


def test_a_draw_cannot_win_by_diverging_and_an_unfinished_setting_keeps_its_first():
    accuracies = {"a0": [0.5, 0.6], "a1": [0.9, None], "a2": [0.7, 0.6], "b0": [None], "b1": []}
    a, b = best(sweep_of(accuracies, seeds=2))
    assert (a.labels, a.at("accuracy").tolist()) == ({"model": "a", "draw": 2}, [0.7, 0.6])
    assert (b.labels, b.chosen, b.count("diverged")) == ({"model": "b", "draw": 0}, [None] * 2, 1)
    assert b.score("accuracy", b.at("accuracy")).text(2) == "1 run diverged"


def test_a_seed_counts_once_all_of_its_draws_are_finished():
    (setting,) = best(sweep_of({"a0": [0.5, 0.99], "a1": [0.6]}, seeds=2))
    np.testing.assert_array_equal(setting.at("accuracy"), [0.6, np.nan])
    assert setting.score("accuracy", setting.at("accuracy")).text(2) == "0.600 (1 of 2 seeds)"


@given(st.integers(0, 2**32 - 1))
def test_each_seed_gets_its_best_draw_and_checkpoint_and_ties_go_to_the_first(seed):
    rng = np.random.default_rng(seed)
    scores = rng.choice([0.1, 0.2, 0.3, np.nan], size=(3, 4, 2))
    is_ok = rng.random((3, 4)) < 0.7
    accuracies = {f"a{draw}": [0.5 if ok else None for ok in is_ok[draw]] for draw in range(3)}
    (setting,) = settings_of(sweep_of(accuracies, seeds=4), ["model"])
    for column, chosen in enumerate(select(setting, scores, per_seed=True).chosen):
        own = scores[:, column]
        candidates = [at for at in np.ndindex(3, 2) if is_ok[at[0], column] and own[at] > 0]
        found = chosen and (chosen.labels["draw"], chosen.checkpoint % 2)
        assert found == max(candidates, key=own.__getitem__, default=None)


@pytest.fixture
def scores():
    rows = [
        Score(("erm", "x"), "error", np.array([0.2, 0.4, 0.6])),
        Score(("erm", None), "error", np.array([0.1, np.nan, 0.3]), diverged=1, mark=" *"),
        Score(("irm", "x"), "error", np.array([0.1, 0.1, 0.4])),
        Score(("irm", "x"), "ratio", Summary(2.0, np.nan, 3)),
    ]
    return Scores(("method", "site"), [5, 6, 7], rows)


def test_the_summary_is_that_of_the_long_table(scores):
    long = scores.to_frame()
    assert long.columns.tolist() == ["method", "site", "metric", "seed", "value"]
    assert long["seed"].tolist() == [5, 6, 7] * 3
    groups = long.groupby(["method", "site"], sort=False, dropna=False)["value"]
    expected = np.transpose([groups.mean(), groups.std(ddof=0), groups.count()]).tolist()
    summary = scores.summarise()[["mean", "std", "n"]]
    np.testing.assert_allclose(summary, [*expected, [2, np.nan, 3]])


def test_a_pivot_says_what_each_cell_lacks(scores):
    cells = scores.where(metric="error").pivot(["site"], "method", spec=".0f", scale=100)
    assert cells[["erm", "irm"]].to_numpy().tolist() == [
        ["40 ± 16", "20 ± 14"],
        ["20 ± 10 (2 of 3 seeds, 1 run diverged) *", "n/a"],
    ]


def test_a_comparison_pairs_settings_that_differ_in_one_key(scores):
    (row,) = scores.where(metric="error").compare("method", [("irm", "erm")]).itertuples()
    assert (row.method, row.site, row.baseline) == ("irm", "x", "erm")
    assert row[5:9] == paired_bootstrap([0.1, 0.1, 0.4], [0.2, 0.4, 0.6])
    assert row.difference == pytest.approx(-0.2)


def test_a_slip_in_a_report_is_refused_instead_of_giving_a_wrong_figure(scores):
    results = sweep_of({"a0": [0.5, 0.6, 0.7], "a1": [0.9, 0.9, 0.9]}, seeds=3)
    (setting,) = settings_of(results, ["model"])
    with pytest.raises(InputError, match="Did you mean 'model'"):
        settings_of(results, ["models"])
    with pytest.raises(InputError, match="Did you mean 'accuracy'"):
        setting.final("acuracy")
    with pytest.raises(ValueError, match="draws, seeds"):
        select(setting, setting.final("accuracy").T)
    with pytest.raises(ValueError, match="share the cell"):
        scores.pivot(["method"], "metric")
    assert len(scores.where(method=("erm", "irm")).rows) == 4
