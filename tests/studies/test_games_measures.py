"""The report's measures and its choice of draws, on made-up records."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

from ood_jax import data
from ood_jax.errors import InputError
from ood_jax.studies import games
from ood_jax.sweep import Record, Results
from ood_jax.sweep.identity import run_id
from ood_jax.sweep.records import PlannedTrial

RNG = np.random.default_rng(0)
AMOUNTS, SAID = RNG.random((40, 2)) * [1, 500], RNG.integers(0, 4, (40, 1))
COLOURS = np.array([*"rgb"])[RNG.integers(0, 3, 40)]


def planned(**options):
    """The trials, and what their workdir would keep."""
    given = {"encoders": "bow_sum", "distractors": 2, "ood_fraction": 0, "hidden": 4}
    config = games.Config(**given | options)
    about = games.STUDY.about(config)
    about["config"] |= {"data": None if config.data is None else "given"}
    return games.STUDY.trials(config), json.loads(json.dumps(about))


def reported(trials, about, meanings, accuracies=({"test": 0.5},)):
    """The report of one seed, whose speaker says `SAID`."""
    runs = []
    for trial, own in zip(trials, accuracies, strict=True):
        last = {f"{split}/accuracy": [[value]] for split, value in own.items()}
        last |= {"test/meanings": meanings.tolist(), "test/messages": [SAID], "test/shuffled": 0.3}
        last |= {"substitution/symbols": [0, 1], "substitution/sent": [1, 1]}
        last |= {"substitution/accuracy": np.eye(2)}
        metrics, name = {k: [v] for k, v in last.items()}, str(trial.labels["draw"])
        runs.append(Record(run_id(name, 0), 0, "ok", [1], metrics, {}, {"ood_jax": "1"}, "cpu"))
    plan = [PlannedTrial(str(trial.labels["draw"]), trial.labels) for trial in trials]
    report = games.STUDY.report(Results(plan, [0], {run.run_id: run for run in runs}, about))
    summary = report.data["summary"].query("split == 'test'")
    return summary.set_index("metric")["mean"], report.to_markdown()


def measured(**options):
    trials, about = planned(**options)
    world = trials[0].data.arrays
    return world, *reported(trials, about, world.meanings)


def rho(distances):
    expected = stats.spearmanr(distances, pdist(SAID, "hamming")).statistic
    return pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("distance", [None, "hamming"])
def test_graphs_are_compared_by_sorted_degrees_and_have_no_posdis(distance):
    made = {"game": "graph", "objects": 40, "nodes": 7}
    graphs = data.graph_world(jax.random.key(1), 40, 7).objects
    given = {"data": data.World(graphs, graphs.adjacency.sum(axis=-1))}
    world, found, text = measured(**(given if distance else made), meaning_distance=distance)
    degrees = np.sort(world.objects.adjacency.sum(axis=-1))
    assert found["topsim"] == rho(pdist(degrees, distance or "cityblock"))
    assert f"topsim ({distance or 'cityblock'})" in text
    assert not {"posdis", "bosdis"} & {*found.index, *text.split()}


def test_a_worlds_continuous_meanings_and_labels_are_no_categories():
    _, found, text = measured(data=data.World(AMOUNTS[:, None], AMOUNTS, AMOUNTS[:, 0]))
    assert found["topsim"] == rho(pdist(AMOUNTS))
    assert "topsim (euclidean)" in text
    assert "give no nMI" in text
    assert "posdis" not in found


def test_a_tables_quantities_count_alike_whatever_their_units():
    frame = pd.DataFrame(AMOUNTS, columns=["x", "y"]).sort_values("x")
    _, found, text = measured(data=frame)
    assert found["topsim"] == rho(pdist(frame, "seuclidean"))
    assert "as quantities: x, y" in text
    _, found, text = measured(data=frame.assign(colour=COLOURS))
    scaled = pdist(frame / np.ptp(frame, axis=0), "cityblock")
    assert found["topsim"] == rho(scaled + pdist(COLOURS[:, None], lambda a, b: a[0] != b[0]))
    assert f"x={frame['x'].min():g}" in text
    assert "posdis" not in found


@pytest.mark.slow
def test_the_user_says_what_whole_numbers_are_and_a_distance_reads_values_and_not_codes():
    rows = [(a, b) for a in (1, 2, 5, 10, 50) for b in (0, 1, 3, 7, 9, 20, 21, 90)]
    frame = pd.DataFrame(rows, columns=["a", "b"])
    _, found, text = measured(data=frame)
    assert (found["topsim"], "posdis" in found) == (rho(pdist(rows, "hamming")), True)
    assert "as categories: a, b" in text
    assert measured(data=frame, meaning_distance="euclidean")[1]["topsim"] == rho(pdist(rows))
    assert planned(data=frame, numeric="a")[1]["data"]["meanings"]["distance"] == "gower"
    about = planned(data=frame / 4, categorical=("a", "b"))[1]
    assert about["data"]["meanings"]["distance"] == "hamming"


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"x": [np.nan, *AMOUNTS[1:, 0]]}, {}, "has no value in 1 rows"),
        ({"x": 1e9 + AMOUNTS[:, 0]}, {}, "varies too little for float32"),
        ({"x": AMOUNTS[:, 0]}, {"meaning_distance": "euclidean"}, "needs numbers"),
        ({"x": AMOUNTS[:, 0]}, {"numeric": "colour"}, "should hold numbers"),
        ({"x": AMOUNTS[:, 0]}, {"numeric": "x", "categorical": "X"}, "in both"),
    ],
)
def test_a_table_that_cannot_be_measured_is_refused_before_training(columns, options, message):
    with pytest.raises(InputError, match=message):
        planned(data=pd.DataFrame(columns | {"colour": COLOURS}), **options)


def test_a_workdir_that_names_no_distance_keeps_its_topsim_under_its_true_name():
    trials, about = planned(game="graph", objects=40, nodes=7)
    del about["data"]["meanings"], about["config"]["meaning_distance"]
    degrees = trials[0].data.arrays.objects.adjacency.sum(axis=-1)
    found, text = reported(trials, about, degrees)
    assert found["topsim_in_node_order"] == rho(pdist(degrees, "hamming"))
    assert "topsim (hamming, in node order)" in text
    assert not {"topsim", "posdis"} & {*found.index}

    about["config"] |= {"game": "tree", "data": "a World"}
    codes = np.unique(AMOUNTS.round(2), return_inverse=True)[1].reshape(40, 2)
    found, text = reported(trials, about, codes)
    assert found["topsim"] == rho(pdist(codes, "hamming"))
    assert "topsim (hamming)" in text
    assert "posdis" not in found


@pytest.mark.slow
@pytest.mark.parametrize(
    "game", [{"properties": (5, 8)}, {"game": "graph", "objects": 40, "nodes": 7}]
)
def test_draws_are_selected_on_objects_that_nothing_else_uses(game):
    trials, about = planned(**game, draws=3, ood_fraction=0.2)
    world, key = trials[0].data.arrays, jax.random.key(0)
    split = trials[0].data.generator(key, world)
    parts = {name: rows.tolist() for name, rows in split.evaluated.items()}
    assert {name: len(rows) for name, rows in parts.items()} == about["data"]["sizes"]
    assert sorted(parts["test"] + parts["ood"] + parts["validation"]) == [*range(40)]
    assert parts["test"] == split.train.tolist()
    assert parts["ood"] == data.HoldOut()(key, world).evaluated["ood"].tolist()

    pairs = (0.5, 0.1), (0.4, 0.9), (0.9, 0.2)
    accuracies = [{"test": test, "validation": validation} for test, validation in pairs]
    assert reported(trials, about, world.meanings, accuracies)[0]["accuracy"] == 0.4
    del about["data"]["sizes"]["validation"]
    found, text = reported(trials, about, world.meanings, [{"test": test} for test, _ in pairs])
    assert found["accuracy"] == 0.5
    assert "so the first is reported" in text
