"""From DataFrames to numbers."""

import dataclasses
import datetime
import decimal
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from ood_jax.data.encoding import TableEncoder
from ood_jax.errors import InputError

NAN = np.nan


def encoded(values):
    frame = pd.DataFrame({"a": values})
    encoder = TableEncoder.fit(frame)
    return encoder, encoder.encode(frame)


def test_missing_values_and_letter_case():
    frame = pd.DataFrame(
        {
            "n": ["1.5", "?", "", "NA", "NaN", "null", "N/A", " 2"],
            "c": ["Vet", "?", None, "NA", "vet.", "None", "a\xa0b", "A b"],
        }
    )
    encoder = TableEncoder.fit(frame)
    x = encoder.encode(frame)
    assert x.dtype == np.float32
    assert_array_equal(x.T, [[1.5, *[NAN] * 6, 2], [0, *[1] * 6, 0], [3, 0, 0, 0, 3, 2, 1, 1]])
    assert encoder.categories == (0, 0, 4)
    assert encoder.feature_names == (
        "n", "n is missing", "c is missing", "c=a b", "c=none", "c=vet",
    )  # fmt: skip


@pytest.mark.parametrize(
    ("values", "first", "categories"),
    [
        (pd.array([3, None], "Int64"), [3, NAN], (0, 0)),
        (pd.array([True, None, False], "boolean"), [2, 0, 1], (3,)),
        (pd.Categorical([7, 5, 7], [5, 6, 7]), [1, 0, 1], (2,)),
        (pd.to_timedelta(["1min", None]), [60, NAN], (0, 0)),
        ([decimal.Decimal("1.5"), 2], [1.5, 2], (0,)),
        ([datetime.date(1970, 1, 2), None], [86_400, NAN], (0, 0)),
        (pd.to_datetime(["1970-01-01T02:00+01:00", None]), [3600, NAN], (0, 0)),
        ([b"b", b"a"], [1, 0], (2,)),
        (["<=50K", ">50K"], [0, 1], (2,)),
    ],
)
def test_any_dtype(values, first, categories):
    encoder, x = encoded(values)
    assert_array_equal(x[:, 0], first)
    assert encoder.categories == categories


def test_a_saved_encoder_reads_a_new_table():
    fitted = TableEncoder.fit(pd.DataFrame({"n": [1, 2, 3, 4, 5], "c": ["1.50", *"abcd"]}))
    encoder = TableEncoder.from_dict(json.loads(json.dumps(dataclasses.asdict(fitted))))
    assert encoder == fitted
    new = pd.DataFrame({"extra": 0, "C": [1.5, 9, NAN], "n": [None, "7", 8]})
    assert_array_equal(encoder.encode(new), [[NAN, 0], [7, -1], [8, -1]])
    with pytest.raises(InputError, match="Unknown column 'c'"):
        encoder.encode(new[["n"]])
    with pytest.raises(InputError, match="'n' should hold numbers, but has 'x'"):
        encoder.encode(new.assign(n="x"))


@pytest.mark.parametrize(("start", "step"), [(1.7e9, 1), (1.7e12, 1), (51.5, 1e-7)])
def test_small_differences_survive_float32(start, step):
    _, x = encoded(start + step * np.arange(5))
    np.testing.assert_allclose(np.diff(x[:, 0]), step, rtol=1e-5)


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y"],
)
def test_dates_in_any_spelling(form):
    days = [datetime.date(2024, 1, 2), datetime.date(2024, 1, 31), datetime.date(2024, 5, 1)]
    _, x = encoded([day.strftime(form) for day in days])
    assert_array_equal(np.diff(x[:, 0]), [29 * 86_400, 91 * 86_400])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "2,5"] * 20, "'1,5'.*decimal point"),
        (["1,234", "987", "12,345,678"], "'1,234'.*thousands"),
        (["$5", "$7"], "no symbol"),
        ([*map(str, range(50)), "lots"], "'lots' .1 of 51 rows"),
        ([*map(str, range(50)), *["unknown"] * 200], "'unknown'"),
        ([f"{n} kg" for n in range(50)], "'0 kg'"),
        ([1, np.inf], "holds inf"),
        (["01/02/2024", "03/04/2024"], "'01/02/2024' could have the day or the month first"),
        (["13/02/2024", "02/13/2024"], "one clear reading"),
        (["2024-01-01", "2024-01-02", "soon"], "'soon'"),
        (["2024-01-01", "2024-02-30"], "'2024-02-30'"),
        ([[1], [2]], "lists"),
    ],
)
def test_a_doubtful_column_is_refused(values, message):
    with pytest.raises(InputError, match=f"olumn 'a'.*{message}"):
        encoded(values)


def test_a_short_scale_is_categories_with_a_note():
    encoder, _ = encoded(["1", "2", "3+"] * 5)
    assert encoder.categories == (3,)
    assert "'3+'" in encoder.notes[0]


def test_useless_columns_are_left_out():
    frame = pd.DataFrame({"id": [f"user{i}" for i in range(30)], "void": NAN, "row": range(30)})
    encoder = TableEncoder.fit(frame)
    assert encoder.feature_names == ("row",)
    assert [note.split("'")[1] for note in encoder.notes] == ["id", "void", "row"]
    with pytest.raises(InputError, match=r"No column is left.*'id'"):
        TableEncoder.fit(frame[["id"]])


def test_limits_on_width():
    values = [f"rare{i}" for i in range(44)] * 2 + [f"usual{i}" for i in range(256)] * 3
    encoder, x = encoded(values)
    assert_array_equal(x[:, 0] == -1, np.arange(len(values)) < 88)
    assert "300 categories" in encoder.notes[0]
    with pytest.raises(InputError, match="over 10,000 features"):
        TableEncoder.fit(pd.DataFrame(dict.fromkeys(range(40), values)))


@given(st.lists(st.tuples(st.integers(-99, 99), st.sampled_from("abAB?")), max_size=30), st.data())
def test_the_order_of_rows_does_not_matter(rows, data):
    rows = [(0, "a"), *rows]
    shuffled = data.draw(st.permutations(rows))
    encoder = TableEncoder.fit(pd.DataFrame(rows))
    assert encoder == TableEncoder.fit(pd.DataFrame(shuffled))
    letters = sorted({letter.lower() for _, letter in rows})
    expected = [(n, letters.index(letter.lower())) for n, letter in shuffled]
    assert_array_equal(encoder.encode(pd.DataFrame(shuffled)), expected)


def test_one_refusal_names_every_column_that_needs_mending():
    rows = range(40)
    frame = pd.DataFrame(
        {"pay": [f"{n},50 €" for n in rows], "age": rows, "rate": [f"{n}.5%" for n in rows]}
    )
    with pytest.raises(InputError, match=r"'pay' should hold.*format General.*Check 'rate' too\.$"):
        TableEncoder.fit(frame)
