"""The order and splits of a stream, a user's own learner, and the models that a study keeps."""

import dataclasses
import io
import json
from typing import ClassVar

import jax
import numpy as np
import pandas as pd
import pytest
from compiling import quick_jit
from hypothesis import given, settings
from hypothesis import strategies as st

from ood_jax import data
from ood_jax.algorithms import FineTuning, LogUniform, NearestMean
from ood_jax.errors import InputError
from ood_jax.launch.main import main
from ood_jax.studies import continual
from ood_jax.sweep import run
from ood_jax.sweep.experiment import generate

KEY = jax.random.key(0)


def days(rows=200):
    """Two rows a day, in no order. `step` rises with the day."""
    rng = np.random.default_rng(0)
    day, wet = np.arange(rows) // 2, rng.random(rows) < 0.4
    dates = (pd.Timestamp("2020-12-01") + pd.to_timedelta(day, "D")).strftime("%d/%m/%Y")
    columns = {
        "step": day,
        "damp": wet + rng.normal(0, 0.6, rows),
        "wind": rng.choice([*"ns"], rows),
    }
    frame = pd.DataFrame({"day": dates, **columns, "sky": np.where(wet, "wet", "dry")})
    return frame.iloc[rng.permutation(rows)]


def by_day(**fields):
    usual = {"data": days(), "label": "sky", "time": "day", "scenario": "domain", "tasks": 2}
    return continual.Config(**usual | {"learners": "slda", "seeds": 1} | fields)


def test_a_time_column_makes_periods_that_train_validate_and_test_in_turn():
    config = by_day(draws=2, samples_per_task=30)
    trial = continual.STUDY.trials(config)[0]
    rows, stream = trial.data.arrays, quick_jit(lambda: generate(trial.data, KEY)[1])()
    assert rows.x.shape == (200, 4)  # The day is no feature.
    assert continual.STUDY.describe(config)["dealt"]["names"] == [
        "2020-12-01 to 2021-01-19",
        "2021-01-20 to 2021-03-10",
    ]
    assert (np.diff(rows.x[:, 0]) >= 0).all()
    for part, (start, stop) in {
        "train": (0, 72),
        "validation": (72, 80),
        "test": (80, 100),
    }.items():
        assert getattr(rows, part).tolist() == [
            *range(start, stop),
            *range(100 + start, 100 + stop),
        ]
    assert stream.rows.shape == (2, 30)
    assert (np.diff(stream.rows.ravel()) > 0).all()
    assert np.isin(stream.rows, rows.train).all()
    assert np.bincount(rows.blocks).tolist() == [4] * 10


def test_the_rows_own_order_and_a_key_of_times_name_their_periods(tmp_path):
    x, y = np.arange(40.0)[:, None] / 40, np.arange(40) % 2
    np.savez(tmp_path / "a.npz", x=x, y=y, hour=np.arange(40)[::-1])
    for fields, names, first in (
        ({"time": None, "order": "rows"}, ["rows 1 to 20", "rows 21 to 40"], x[0]),
        ({"time": "hour"}, ["hour 0 to 19", "hour 20 to 39"], x[-1]),
    ):
        config = by_day(data=tmp_path / "a.npz", label=None, **fields)
        assert continual.STUDY.describe(config)["dealt"]["names"] == names
        assert continual.STUDY.trials(config)[0].data.arrays.x[0] == pytest.approx(first)


@pytest.mark.parametrize("form", ["%Y-%m", "%b %Y", "%m/%Y", "%G-W%V", "%Y%m%d"])
def test_periods_with_a_year_are_times(form):
    months, frame = pd.date_range("2020-11-01", periods=20, freq="MS").strftime(form), days()
    config = by_day(data=frame.assign(day=months[frame["step"] // 5], step=frame["step"] // 5))
    first, second = continual.STUDY.describe(config)["dealt"]["names"]
    assert first.endswith(f"{months[0]} to {months[9]}")
    assert second.endswith(f"{months[10]} to {months[19]}")
    assert (np.diff(continual.STUDY.trials(config)[0].data.arrays.x[:, 0]) >= 0).all()


def test_numeric_says_that_times_which_look_like_dates_are_numbers():
    frame = days().assign(day=np.repeat([1012021, 2012021, 3012020, 4012020], 50))
    about = continual.STUDY.describe(by_day(data=frame, numeric="day"))
    assert about["dealt"]["names"] == ["day 1012021 to 2012021", "day 3012020 to 4012020"]


def test_domains_that_follow_each_other_in_time_come_in_that_order_whatever_their_names():
    frame = days().assign(month=lambda rows: (11 + rows["step"] // 34) % 12 + 1)
    in_order = frame.sort_values("step").drop(columns=["day", "step"])
    for fields in ({"data": frame}, {"data": in_order, "time": None, "order": "rows"}):
        about = continual.STUDY.describe(by_day(**fields, env="month", tasks=()))
        assert about["dealt"]["names"] == ["12", "1", "2"]
        assert "do not follow" not in " ".join(about["notes"])
    notes = continual.STUDY.describe(by_day(env="wind"))["notes"]
    assert "do not follow each other in day" in " ".join(notes)


def test_a_recording_is_in_one_split_and_in_one_block_of_the_interval():
    recording = np.random.default_rng(0).permutation(120) // 4
    frame = pd.DataFrame({"a": np.arange(120) % 7, "take": recording, "who": recording // 10})
    frame["y"] = recording % 2
    fields = {"label": "y", "env": "who", "cluster": "take", "time": None, "tasks": 3, "draws": 2}
    rows = continual.STUDY.trials(by_day(data=frame, **fields))[0].data.arrays
    parts = [np.unique(recording[part]) for part in (rows.train, rows.validation, rows.test)]
    assert sorted(np.concatenate(parts)) == [*range(30)]
    assert [np.bincount(part // 10).tolist() for part in parts] == [[7] * 3, [1] * 3, [2] * 3]
    assert len({*zip(rows.blocks, recording[rows.test], strict=True)}) == rows.blocks.max() + 1 == 6


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"time": "wind"}, "must hold numbers, dates, or periods with a year"),
        ({"time": "dya"}, "Unknown time column 'dya'. Did you mean 'day'"),
        ({"data": days().assign(day=["Nov", "Jan"] * 100)}, "periods with a year"),
        ({"data": days().assign(day=["Winter 2021", "Summer 2021"] * 100)}, "one clear order"),
        ({"data": days().assign(day=[31122020, 1012021] * 100)}, "dates with the year last"),
        ({"data": days().assign(day=[12312020, 1012021] * 100)}, "dates with the year last"),
        ({"data": days().assign(day=[12.2020, 1.2021] * 100)}, "dates with the year last"),
        ({"data": days().assign(damp=[None, *np.arange(199) / 7])}, "these columns: damp"),
        ({"env": "wind", "task_order": ("s", "n"), "shuffle_tasks": True}, "Set only one"),
        ({"max_tokens": 8}, "max_tokens is for text"),
        ({"time": "sky"}, "both the label and the time"),
        ({"data": days().assign(day=[None, *range(199)])}, "no value in 1 of 200 rows"),
        ({"data": days().assign(day=[1] + [2] * 199)}, "too few different times"),
        ({"data": days().assign(day=[1, 2] * 100)}, "Each needs rows of several times"),
        ({"tasks": (2, 4)}, "tasks needs one value"),
    ],
)
def test_times_that_make_no_stream_are_refused(fields, message):
    with pytest.raises(InputError, match=message):
        continual.STUDY.trials(by_day(**fields))


class Pulled(FineTuning):
    learning_rate: float = 0.5
    pull: float = 1.0
    search_space: ClassVar = {"pull": LogUniform(1, 2)}


class Growing(FineTuning):
    def end_task(self, key, state, samples):
        return state._replace(extra=state.params)


class Retyped(FineTuning):
    def init_extra(self, state):
        return np.int32(0)

    def end_task(self, key, state, samples):
        return state._replace(extra=state.extra + 0.5)


class Listed(FineTuning):
    search_space: ClassVar = {"learning_rate": (0.1, 0.2)}


class Buffered(FineTuning):
    buffer: int = 20


class Failing(NearestMean):
    def features(self, x):
        return x @ x


def test_draws_search_what_is_not_fixed_and_a_class_keeps_its_own_defaults():
    fields = {"learners": (Pulled, "lwf", "nearest_mean"), "model": "linear", "learning_rate": 0.2}
    trials = continual.STUDY.trials(by_day(**fields, draws=2, hyperparameters="lwf_weight=2,3"))
    found = [(trial.labels["learner"], trial.experiment.learner) for trial in trials]
    names = ["Pulled", "lwf lwf_weight=2", "lwf lwf_weight=3"]
    assert [name for name, _ in found] == [*np.repeat(names, 2), "nearest_mean"]
    first, drawn, usual, searched, *_ = (learner for _, learner in found)
    assert (first.pull, first.learning_rate, drawn.learning_rate) == (1, 0.5, 0.5)
    assert 10 < drawn.pull < 100
    assert (usual.learning_rate, usual.lwf_weight, searched.lwf_weight) == (0.2, 2, 2)
    assert searched.learning_rate < 0.01


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Growing, "Growing.end_task must return a state with"),
        (Retyped, "Retyped.end_task returns float.* where the first state has int32"),
        (Listed, "needs a distribution for learning_rate"),
        (Failing, "Failing fails on inputs"),
        (Buffered, "Buffered's buffer must stay static"),
    ],
)
def test_a_users_learner_is_tried_before_training(kind, message):
    with pytest.raises(InputError, match=message):
        continual.STUDY.trials(by_day(learners=kind, model="linear"))


def streamed_inputs(x, env, **fields):
    """What the first learner gets, and the positions of the training rows."""
    source = x, np.arange(len(x)) % 2, env
    usual = {"data": source, "scenario": "domain", "scale": True, "learners": "slda", "min_rows": 0}
    rows = continual.STUDY.trials(continual.Config(**usual | fields))[0].data.arrays
    return rows.x, rows.train


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(20, 59))
def test_no_row_changes_the_inputs_of_earlier_rows_once_the_first_domain_is_over(seed, cut):
    rng, env = np.random.default_rng(seed), np.arange(60) // 20
    x = rng.normal(size=(60, 4)) * (np.arange(60)[:, None] >= [0, 25, 45, 60]) + 3
    future = np.concatenate([x[:cut], 50 * rng.normal(size=x[cut:].shape)])
    (one, train), (other, _) = (streamed_inputs(own, env, order="rows") for own in (x, future))
    np.testing.assert_array_equal(one[train[train < cut]], other[train[train < cut]])


def test_tasks_that_follow_each_other_have_the_scale_of_the_first():
    env, row = np.arange(60) // 20, np.arange(60.0)
    x = np.stack([row, np.where(env == 0, 7, 7 - 2 * env)], axis=1)

    def check(expected, x=x, **fields):
        found = streamed_inputs(x, env, order="rows", **fields)[0]
        np.testing.assert_allclose(found[:, : expected.shape[1]], expected, rtol=1e-6)

    scaled = np.stack([row / 15, env], axis=1)  # Rows 0 to 15 of the first domain train.
    check(scaled)
    for learner in ("gls", "nearest_mean", "ood_jax.algorithms:NearestMean"):
        check(scaled.clip(0, 1), learners=learner)
    check((row[:, None] - 40) / 15, task_order=[*"210"])
    check(row[:, None] / 46, scenario="class")  # The first class has the even rows.
    for pooled in ({"shuffle_tasks": True}, {"tasks": 1}):
        check((row[:, None] / 55).clip(0, 1), **pooled)
    far = np.where(env == 2, -8000, row % 2)[:, None]
    check(np.where(far < 0, 0.5 - 4 * (1 + np.log(8000.5 / 4)), far), far)
    with pytest.raises(InputError, match="test_then_train needs two tasks"):
        streamed_inputs(x, env, tasks=1, test_then_train=True)


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["gls", "slda"])
def test_a_kept_learner_takes_rows_beyond_the_first_periods_range(learner, tmp_path):
    config = by_day(learners=learner)
    summary = continual.STUDY.run(config, tmp_path, progress=False).data["summary"]
    test = continual.STUDY.trials(config)[0].data.arrays.test
    new = days().sort_values("step", kind="stable").iloc[test]
    accuracy = np.mean(continual.load_model(tmp_path).predict(new) == new["sky"])
    assert summary.set_index("metric")["mean"]["final_accuracy"] == pytest.approx(accuracy)


@pytest.mark.slow
def test_test_then_train_classes_and_predictions_are_those_of_a_plain_loop(tmp_path, capsys):
    config = by_day(learners="nearest_mean", test_then_train=True, batch_size=16)
    report = continual.STUDY.run(config, tmp_path, progress=False)
    rows = continual.STUDY.trials(config)[0].data.arrays

    def predicted(seen, asked):
        if not len(seen):
            return np.full(len(asked), -1)
        means = np.array([rows.x[seen][rows.y[seen] == c].mean(axis=0) for c in (0, 1)])
        return (rows.x[asked] @ means.T / np.linalg.norm(means, axis=1)).argmax(axis=1)

    guesses = [predicted(rows.train[:at], rows.train[at : at + 16]) for at in range(0, 160, 16)]
    y = rows.y[rows.train][80:]  # The first period gave the inputs their scale.
    is_right = np.concatenate(guesses)[80:] == y
    summary = report.data["summary"].set_index("metric")["mean"]
    assert summary["prequential_accuracy"] == pytest.approx(is_right.mean())
    recalls = [is_right[y == c].mean() for c in (0, 1)]
    assert summary["prequential_balanced_accuracy"] == pytest.approx(np.mean(recalls))
    by_task = report.data["prequential"].set_index("task")["mean"].to_dict()
    assert by_task == pytest.approx({2: is_right.mean()})
    final, y = predicted(rows.train, rows.test), rows.y[rows.test]
    classes = pd.read_csv(tmp_path / "classes.csv").set_index("class")["mean"].to_dict()
    assert classes == pytest.approx({"dry": 1 - final[y == 0].mean(), "wet": final[y == 1].mean()})

    new = days().sort_values("step", kind="stable").iloc[rows.test]
    new[["wind", "damp", "step"]].to_csv(tmp_path / "new.csv", index=False)
    main(["predict", str(tmp_path), str(tmp_path / "new.csv")])
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert [*printed] == ["prediction", "score dry", "score wet"]
    assert printed["prediction"].tolist() == np.array(["dry", "wet"])[final].tolist()
    model = continual.load_model(tmp_path)
    assert model.predictions(new[:1].assign(wind="e"))["unseen"].tolist() == ["wind=e"]
    with pytest.raises(InputError, match="Seeds with one: 0"):
        continual.load_model(tmp_path, seed=1)


@pytest.mark.slow
def test_joint_training_starts_afresh_on_all_tasks_so_far():
    @dataclasses.dataclass(frozen=True)
    class Linear:
        def init(self, key, x):
            return jax.numpy.zeros((3, 5))

        def apply(self, params, x):
            return x @ params

    rng, y = np.random.default_rng(0), np.arange(50) % 5
    fields = {"task_sizes": (3, 2), "task_order": [*"31042"], "epochs": 3, "batch_size": 64}
    fields |= {"model": Linear(), "optimiser": "sgd", "learning_rate": 0.5}
    config = continual.Config(data=(rng.random((50, 3)), y), learners="joint", **fields)
    (trial,) = continual.STUDY.trials(config)
    state, metrics = jax.jit(run)(trial.experiment, KEY, trial.data)
    rows, w = trial.data.arrays, np.zeros((3, 5))
    for _ in range(3):
        shares = np.exp(rows.x[rows.train] @ w)
        errors = shares / shares.sum(axis=1, keepdims=True) - np.eye(5)[rows.y[rows.train]]
        w -= 0.5 * rows.x[rows.train].T @ errors / 40
    np.testing.assert_allclose(state.params, w, atol=1e-6)
    assert metrics["samples"].tolist() == [[24, 16]]
    assert metrics["correct"][0, 1] == 0  # The second task had not come yet.


@pytest.mark.slow
def test_a_learner_on_frozen_features_of_text_predicts_with_its_own_limit_of_tokens(tmp_path):
    liked = np.arange(40) % 2
    frame = pd.DataFrame({"review": np.where(liked, "good film", "bad film"), "liked": liked})
    frame["shelf"] = np.resize(["top", "top", "low"], 40)
    fields = {"text_column": "review", "backbone": "random_bert", "max_tokens": 3, "seeds": 1}
    config = continual.Config(
        data=frame, label="liked", learners="nearest_mean", feature_cache=tmp_path, **fields
    )
    continual.STUDY.run(config, tmp_path / "run", progress=False)
    rows, model = (
        continual.STUDY.trials(config)[0].data.arrays,
        continual.load_model(tmp_path / "run"),
    )
    means = np.array([rows.x[rows.train][liked[rows.train] == c].mean(axis=0) for c in (0, 1)])
    cosines = rows.x @ means.T / np.outer(*(np.linalg.norm(x, axis=1) for x in (rows.x, means)))
    # Only a text's first token is read, so what follows it changes nothing.
    new = frame.assign(body=frame["review"] + " good").drop(columns="review")
    found = model.predictions(new, text_column="body")
    np.testing.assert_allclose(found[["score 0", "score 1"]], cosines, atol=1e-3)
    assert found["prediction"].tolist() == liked.tolist()


@pytest.mark.slow
def test_a_learner_on_a_frozen_backbone_predicts_its_test_rows_as_reported(tmp_path):
    digits = data.segment_digits()
    x, y = digits.x[digits.y < 4][:60], digits.y[digits.y < 4][:60]
    fields = {"backbone": "random", "image_size": 32, "feature_cache": tmp_path / "features"}
    config = continual.Config(data=(x, y), learners="gls_tent", scenario="task", seeds=1, **fields)
    found = continual.STUDY.run(config, tmp_path, progress=False).data["classes"]["mean"]
    rows = continual.STUDY.trials(config)[0].data.arrays
    assert (rows.x.ndim, rows.x.min(), rows.x.max()) == (2, 0, 1)
    x, y = x[rows.test], y[rows.test]
    guesses = [continual.load_model(tmp_path, task=task).predict(x) for task in (1, 2)]
    assert set(guesses[1]) <= {2, 3}
    np.testing.assert_allclose(found, [(guesses[c // 2][y == c] == c).mean() for c in range(4)])

    catalogue = json.loads((tmp_path / "model.json").read_text())
    catalogue["models"][0]["spec"]["model"] = {"name": "theirs.py:Net", "own": False}
    (tmp_path / "model.json").write_text(json.dumps(catalogue))
    with pytest.raises(InputError, match=r"Unknown model in model\.json"):
        continual.load_model(tmp_path)
