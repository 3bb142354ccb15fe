"""From DataFrames to datasets."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from ood_jax.data.tables import table_dataset
from ood_jax.errors import InputError

PEOPLE = pd.DataFrame(
    {
        "Age": [30, 40, 50, 60],
        "race": ["White", "Black", "White", "White"],
        "sex": ["Male", "Male", "Female", "Male"],
        "part": ["train", "Train", "val", "test"],
        "y": ["no", "yes", "yes", "no"],
    },
    index=[3, 3, 1, 0],
)


def labelled(y, **settings):
    return table_dataset(pd.DataFrame({"x": np.arange(len(y)) / 2, "y": y}), label="y", **settings)


def test_every_role():
    data = table_dataset(PEOPLE, label=" Y ", env=("RACE",), groups=("sex", "y"), split="part")
    assert_array_equal(data.x, [[30, 1], [40, 1], [50, 0], [60, 1]])
    assert_array_equal(data.encoder.encode(PEOPLE), data.x)
    assert data.categories == (0, 2)
    assert (data.y.tolist(), data.class_names) == ([0, 1, 1, 0], ("no", "yes"))
    assert (data.env.tolist(), data.env_names) == ([1, 0, 1, 1], ("Black", "White"))
    assert data.group.tolist() == [1, 2, 0, 1]
    assert data.group_names == ("Female/yes", "Male/no", "Male/yes")
    assert data.split.tolist() == [0, 0, 1, 2]
    assert data.notes == ()


def test_one_environment_and_ignored_columns():
    frame = PEOPLE.assign(**{"age": 1, "Unnamed: 0": range(4)})
    data = table_dataset(frame, label="y", ignore=("age", "race", "sex", "part"))
    assert_array_equal(data.x, [[30], [40], [50], [60]])
    assert (data.env.tolist(), data.env_names) == ([0] * 4, ("data",))


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({}, {"label": None}, "Set label.*Age, race, sex, part, y"),
        ({}, {"env": ("rase",)}, "Did you mean 'race'.*Age, race"),
        ({"age": 1}, {"ignore": ("AGE",)}, "could be 'Age' or 'age'"),
        ({}, {"split": "y"}, "both the label and the split"),
        ({}, {"split": "sex"}, "Unknown split"),
        ({"part": ["train", None, "test", "test"]}, {"split": "part"}, "no value in 1 of 4"),
        ({"race": ["Y", "yes", "N", "no"]}, {"env": "race"}, "both 'Y' and 'yes'"),
        ({}, {"numeric": "age", "categorical": "AGE"}, "in both categorical and numeric"),
        ({"race": ["1.1", "1.10", "2", "2"]}, {"env": "race"}, "both '1.1' and '1.10'"),
        ({}, {"decimal": "dot"}, "Unknown decimal"),
        ({"y": [0.5, 1, 2, 3]}, {"groups": ("y",)}, "is a quantity"),
        (
            {"race": ["a/b", "a"] * 2, "sex": ["c", "b/c"] * 2},
            {"env": ("race", "sex")},
            "both be named 'a/b/c'",
        ),
    ],
)
def test_a_wrong_setting_is_named(changes, settings, message):
    with pytest.raises(InputError, match=message):
        table_dataset(PEOPLE.assign(**changes), **{"label": "y"} | settings)


@pytest.mark.parametrize(
    ("values", "names", "codes", "note"),
    [
        ([10, 2, np.nan, 2], ("2", "10", "missing"), [1, 0, 2, 0], "no value in 1 of 4"),
        (["NA", "EU", "?", "EU"], ("EU", "NA", "missing"), [1, 0, 2, 0], "'NA' was taken as"),
        (["Rome, GA", "Ayr"] * 2, ("Ayr", "Rome GA"), [1, 0, 1, 0], "Commas"),
        (["b", "b ", "B", "a"], ("a", "b"), [1, 1, 1, 0], "'b' and 'B'"),
        (["SW", "SW", "s w", "ne"], ("ne", "SW"), [1, 1, 1, 0], "'SW' and 's w'"),
        (["z", None, "a", "a"], ("a", "missing", "z"), [2, 1, 0, 0], "no value in 1 of 4"),
    ],
)
def test_names_of_environments(values, names, codes, note):
    data = table_dataset(PEOPLE.assign(race=values), label="y", env=("race",))
    assert (data.env_names, data.env.tolist()) == (names, codes)
    assert note in data.notes[0]


@pytest.mark.parametrize(
    ("y", "classes", "note"),
    [
        ([True, False], ("False", "True"), None),
        ([-1.0, 1.0], ("-1", "1"), None),
        (["10", "2", "3"], ("2", "3", "10"), "taken as classes"),
        (list(range(20)), tuple(map(str, range(20))), "taken as classes"),
        (list(range(21)), None, "taken as a quantity"),
        ([0.5, 1.5], None, None),
        ([1.7e9 + 0.5, 1.7e9], None, "float32"),
        (pd.Categorical([0.5, 1.5]), ("0.5", "1.5"), None),
        (["1" * 19, "1" * 18 + "2"], ("1" * 19, "1" * 18 + "2"), None),
        (["None", "Mild"], ("Mild", "None"), "'None' was taken as"),
        (["-", "yes", "no"], ("no", "yes"), "Dropped 1 of 3"),
        (["#DIV/0!", "cat", "dog"], ("cat", "dog"), "Dropped 1 of 3"),
        ([">50K", ">50K.", "<=50K"], ("<=50K", ">50K"), "spellings are one class"),
        (["a", "\uff41", "b"], ("a", "b"), "spellings are one class"),
        (["yes", "Yes", "yes", "no"], ("no", "yes"), "spellings are one class"),
        (["1,5", "2,5"], None, None),
        (["-", "+"], ("+", "-"), "'-' was taken as"),
        (["01", "02"], ("1", "2"), None),
        (["007", "7"], ("007", "7"), None),
        (["NA", "yes", "no"], ("no", "yes"), "Dropped 1 of 3"),
        (pd.array([None, 0, 1], "Int64"), ("0", "1"), "Dropped 1 of 3"),
    ],
)
def test_the_task(y, classes, note):
    data = labelled(y)
    assert data.class_names == classes
    assert [note in said for said in data.notes] == [True] * (note is not None)


def test_the_task_can_be_set():
    assert labelled([3, 1, 2], task="regression").y.tolist() == [3, 1, 2]
    assert labelled(list(range(30)), task="classification").y.tolist() == list(range(30))
    assert labelled(["2", "10", "NA"], task="classification").class_names == ("2", "10")


def test_a_doubtful_label_can_be_settled():
    regions = ["NA", "EU", "AS"]
    assert labelled(regions, categorical="y").class_names == ("AS", "EU", "NA")
    assert labelled(regions, missing="NA").class_names == ("AS", "EU")
    assert labelled(["1", "TRUE", "0", "no"], numeric="y").y.tolist() == [1, 1, 0, 0]
    assert labelled(list("aAb"), categorical="y").class_names == ("A", "a", "b")
    assert labelled(["1.1", "1.10"], categorical="y").class_names == ("1.1", "1.10")
    assert labelled(["null", "set"], categorical="y").class_names == ("null", "set")
    assert labelled([3, -99, 4], missing="y=-99").class_names == ("3", "4")


def test_each_columns_role_and_type_is_kept():
    frame = PEOPLE.assign(pay=["$1", "?", "$3", "$1"], void=None)
    data = table_dataset(frame, label="y", env="race", groups="sex", ignore="part")
    assert data.columns == (
        ("Age", "feature", "number", 0, ("30", "40", "50")),
        ("race", "environment", "names", 0, ("White", "Black")),
        ("sex", "group, feature", "2 categories", 0, ("Male", "Female")),
        ("part", "ignored", "", 0, ("train", "Train", "val")),
        ("y", "label", "2 classes", 0, ("no", "yes")),
        ("pay", "feature", "number", 1, ("$1", "$3")),
        ("void", "left out", "it has no values", 4, ()),
    )


def test_a_row_without_a_label_leaves_no_trace():
    frame = PEOPLE.assign(y=["no", "?", "yes", "no"])
    data = table_dataset(frame, label="y", env=("race",), split="part")
    assert_array_equal(data.x, [[30, 1], [50, 0], [60, 1]])
    assert (data.env_names, data.split.tolist()) == (("White",), [0, 1, 2])


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["NA", "EU", "AS"], "'NA' may be a class.*categorical=y.*missing=NA"),
        (["-", "cat"], "'-' may be a class"),
        (["1", "TRUE", "0"], "both '1' and 'TRUE'.*numeric=y"),
        (["Y", "yes", "no"], "both 'Y' and 'yes'"),
        ([f"user{i}" for i in range(12)], "nearly every row"),
        ([1, 1], "nothing to learn"),
        (["a", "a"], "nothing to learn"),
        ([None, None], "no values"),
        ([1, np.inf], "infinite"),
    ],
)
def test_a_doubtful_label_is_refused(y, message):
    with pytest.raises(InputError, match=message):
        labelled(y)


def test_images():
    def read(paths):
        return np.array([int(path.removesuffix(".jpg")) for path in paths], np.uint8).reshape(
            -1, 1, 1, 1
        )

    frame = pd.DataFrame({"filename": [f"{i}.jpg" for i in range(31)], "y": [None, *range(30)]})
    data = table_dataset(frame.assign(other="1,5"), label="y", images=("filename", read))
    assert data.x.dtype == np.uint8
    assert data.x.ravel().tolist() == list(range(1, 31))
    assert (data.y.tolist(), data.categories) == (list(range(30)), None)
    with pytest.raises(InputError, match="must be uint8"):
        table_dataset(frame, label="y", images=("filename", lambda paths: read(paths)[1:]))
