"""Labels, environments and groups that come as Python values."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ood_jax.data.dataset import Dataset
from ood_jax.data.names import name_splits, name_values
from ood_jax.errors import InputError

seeded = settings(max_examples=40, derandomize=True, deadline=None)
WORDS = ["cat", "Dog", "sea lion", "ZEBRA", "caf\u00e9"]
RESPELLINGS = [str.upper, str.lower, str.title, " {}".format, lambda w: w.replace(" ", " \u00a0")]
CONTAINERS = [list, tuple, np.array, pd.Series, lambda values: np.array(values, object)]
ARGUMENTS = ["y", "env", "group"]


def read(argument, values):
    """The codes, the names and the notes of one argument."""
    given = {"y": np.arange(len(values)) % 2, argument: values}
    dataset = Dataset.from_arrays(np.zeros(len(values)), **given)
    names = dataset.class_names if argument == "y" else getattr(dataset, f"{argument}_names")
    return getattr(dataset, argument).tolist(), names, dataset.notes


@seeded
@given(st.data(), st.sampled_from(ARGUMENTS), st.sampled_from(CONTAINERS))
def test_respelt_rows_read_as_clean_ones(data, argument, container):
    odd = data.draw(st.lists(st.tuples(*map(st.sampled_from, (WORDS, RESPELLINGS))), max_size=4))
    rows = [(word, word) for word in WORDS * 5] + [(word, spell(word)) for word, spell in odd]
    clean, messy = zip(*data.draw(st.permutations(rows)), strict=True)
    codes, names, notes = read(argument, container(list(messy)))
    assert names == tuple(sorted(WORDS))
    assert tuple(names[code] for code in codes) == clean
    assert len(notes) == (clean != messy)


@seeded
@given(
    st.sampled_from([*ARGUMENTS, "split"]),
    st.sampled_from(CONTAINERS),
    st.sampled_from([None, float("nan"), np.float32("nan"), pd.NA, pd.NaT, "nan", "", " "]),
    st.sampled_from([["train", "test"], [0, 1]]),
    st.integers(0, 5),
)
def test_a_missing_value_is_refused_with_its_place(argument, container, hole, pair, row):
    values = pair * 3
    values[row] = hole
    with pytest.raises(InputError, match=rf"^{argument} .* in row {row},.*Leave such rows out"):
        read(argument, container(values))


def test_other_forms_of_missing_values():
    for values in (np.ma.masked_equal([0, 9, 1], 9), np.array([b"a", b"nan", b"b"])):
        with pytest.raises(InputError, match="in row 1"):
            read("y", values)
    assert read("y", pd.Categorical(["nan", "yue"]))[1:] == (("nan", "yue"), ())
    assert read("y", ["NA", "EU"])[1:] == (("EU", "NA"), ())
    assert "'None' in y" in read("y", ["None", "Mild"])[2][0]


@seeded
@given(st.permutations(range(4)), st.sampled_from([*ARGUMENTS, "split"]), st.booleans())
def test_pandas_objects_must_share_their_index(order, argument, x_is_frame):
    frame = pd.DataFrame({"x": range(4), **dict.fromkeys([*ARGUMENTS, "split"], (0, 0, 1, 1))})
    frame.index = list("abcd")
    given = dict(frame.items()) | {"x": frame[["x"]] if x_is_frame else np.arange(4)}
    moved = given[argument].iloc[order]
    if order != sorted(order):
        with pytest.raises(InputError, match=r"different pandas indices.*\.loc\[.*to_numpy"):
            Dataset.from_arrays(**given | {argument: moved})
    dataset = Dataset.from_arrays(**given | {argument: moved.loc[frame.index]})
    assert getattr(dataset, argument).tolist() == [0, 0, 1, 1]


@seeded
@given(st.data(), st.sampled_from(CONTAINERS))
def test_mixed_truth_values_are_read_rightly_or_refused(data, container):
    forms = [(0, 1), (0.0, 1.0), (False, True), ("no", "yes"), ("N", "Y"), ("FALSE", "TRUE")]
    first, second = data.draw(st.permutations([*forms, ("0", "1")]))[:2]
    values = container([*first, *second])
    try:
        assert read("y", values)[0] == [0, 1, 0, 1]
    except InputError as error:
        assert "two ways to write one value" in str(error)  # noqa: PT017
        assert isinstance(first[0], str) or isinstance(second[0], str)


@pytest.mark.parametrize(
    "names",
    [
        list("01fntxy"),
        ["yes", "no", "maybe"],
        [-1, 0, 1],
        ["1.1", "1.10", "01", "1"],
        ["T", "F", "N"],
    ],
)
def test_ordinary_names_stay_apart(names):
    assert len(set(read("y", names)[0])) == len(names)


def test_single_letters_are_merged_only_by_their_spacing():
    assert read("y", ["a", "a ", "b"])[:2] == ([0, 0, 1], ("a", "b"))
    with pytest.raises(InputError, match="'A' and 'a' differ only in letter case"):
        read("y", ["a", "A", "b"])


def test_nothing_is_merged_where_no_note_can_say_so():
    with pytest.raises(InputError, match="differ only in letter case"):
        name_values(np.array(["Cat", "cat"]), "label")
    assert name_splits(np.array(["Train", "train ", "TEST", 1], object)).tolist() == [0, 0, 2, 1]
