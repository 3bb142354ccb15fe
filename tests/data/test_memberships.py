"""Columns that mark overlapping groups, in arrays and in tables."""

import dataclasses
import re

import numpy as np
import pandas as pd
import pytest

from ood_jax.data import Dataset, table_dataset
from ood_jax.errors import InputError
from ood_jax.studies.shared import inspection

X, Y = np.eye(4), [0, 1, 0, 1]
FRAME = pd.DataFrame({"age": [31, 42, 57, 25], "y": Y, "old": [0, 1, 1, 0], "ill": [0, 0, 1, 1]})


def from_arrays(marks):
    return Dataset.from_arrays(X, Y, overlapping_groups={"old": marks})


def from_table(marks):
    return table_dataset(FRAME.assign(old=marks), label="y", overlapping_groups="OLD", ignore="old")


@pytest.mark.parametrize("read", [from_arrays, from_table])
@pytest.mark.parametrize(
    "marks",
    [
        [0, 1, 1, 0],
        [False, True, True, False],
        ["No", "yes", "TRUE", "false"],
        [0.4999, 0.5, 1, 0],
        ["0.2", "0.500", "1.000", "0"],
        pd.Series([0, 1, 1, 0], dtype="category"),
        pd.Series([False, True, True, False], dtype="boolean"),
    ],
)
def test_every_way_to_mark_a_group(read, marks):
    dataset = read(marks)
    assert dataset.memberships.tolist() == [[False], [True], [True], [False]]
    assert dataset.membership_names == ("old",)


@pytest.mark.parametrize("marks", [["0,2", "0,500", "1,000", "0"], ["49%", "50%", "100%", "0%"]])
def test_a_table_may_have_decimal_commas_and_percentages(marks):
    assert from_table(marks).memberships[:, 0].tolist() == [False, True, True, False]


@pytest.mark.parametrize("read", [from_arrays, from_table])
@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ([0, 1, 2, 0], "'old' holds '2'"),
        ([-1, 1, 1, -1], "'old' holds '-1'"),
        ([0, 1, np.nan, 0], "'old' holds an empty cell.* 1 of its 4 rows"),
        (pd.Series([True, None, True, False], dtype="boolean"), "'old' holds an empty cell"),
        (["f", "m", "m", "f"], "'old' holds 'f'"),
        ([0, 0.2, 0, 0], "No row is in any"),
    ],
)
def test_anything_else_is_refused(read, marks, message):
    with pytest.raises(InputError, match=message):
        read(marks)


def test_arrays_take_a_frame_or_a_matrix_and_pair_rows_by_position():
    marks = FRAME[["old", "ill"]]
    for given, names in ((marks, ("old", "ill")), (marks.to_numpy(), ("0", "1"))):
        dataset = Dataset.from_arrays(X, Y, overlapping_groups=given).take(np.array([3, 2]))
        assert dataset.memberships.tolist() == [[False, True], [True, True]]
        assert dataset.membership_names == names
    for fields, message in [
        ({"overlapping_groups": marks[::-1]}, "different pandas indices"),
        ({"overlapping_groups": marks[:3]}, r"shape \(4,\)"),
        ({"overlapping_groups": marks[["old", "old"]]}, "no name twice"),
        ({"overlapping_groups": Y}, "one column for each group"),
        ({"overlapping_groups": np.ma.masked_equal(marks.to_numpy(), 0)}, "an empty cell"),
        ({"overlapping_groups": marks, "group": Y}, "Give only one"),
    ]:
        with pytest.raises(InputError, match=message):
            Dataset.from_arrays(X, FRAME["y"], **fields)
    with pytest.raises(InputError, match="must be a bool array"):
        dataclasses.replace(dataset, memberships=dataset.memberships * 0.3)


def test_the_columns_are_features_except_beside_text():
    roles = {"label": "y", "overlapping_groups": ("old", "ill")}
    assert table_dataset(FRAME, **roles).x.shape == (4, 3)
    texts = FRAME.assign(words=["a b", "c d", "e f", "g h"])
    assert table_dataset(texts, **roles, text="words").x.shape == (4, 1)
    with pytest.raises(InputError, match="both the label and"):
        table_dataset(FRAME, label="y", overlapping_groups="y")
    with pytest.raises(InputError, match="Give only one"):
        table_dataset(FRAME, **roles, groups="y")


def test_a_share_that_equals_the_mean_of_its_column_is_no_summary():
    frame = pd.DataFrame({"words": [f"row {n}" for n in range(41)], "y": np.arange(41) % 2})
    frame["old"] = [0, 1] * 20 + [0.5]
    assert len(table_dataset(frame, label="y", text="words", overlapping_groups="old").y) == 41


def test_inspect_counts_a_row_in_each_of_its_groups(tmp_path):
    FRAME.to_csv(path := tmp_path / "rows.csv")
    config = inspection.Config(label="y", overlapping_groups=("old", "ill"))
    text = re.sub(" +", " ", inspection.inspect(str(path), config))
    for row in ("| old | 2 | 1 | 1 |", "| ill | 2 | 1 | 1 |", "| (in none) | 1 | 1 | 0 |"):
        assert row in text
    config = dataclasses.replace(config, overlapping_groups=("age",))
    assert "would stop here: Column 'age' holds '31'" in inspection.inspect(str(path), config)
