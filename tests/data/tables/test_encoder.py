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

from ood_jax.data.tables import TableEncoder
from ood_jax.errors import InputError

NAN = np.nan


def encoded(values, name="a", **settings):
    frame = pd.DataFrame({name: values})
    encoder = TableEncoder.fit(frame, **settings)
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


def test_a_date_may_have_a_weekday_a_clock_and_a_zone():
    days = ["Fri, 2 Jan 1970 12:30 AM", "Jan 2nd, 1970 1:05 PM UTC", "02-January-1970 03:00 +0200"]
    assert (encoded(days)[1][:, 0] - 86_400).tolist() == [1800, 13 * 3600 + 300, 3600]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "2.5"], "both '2.5' and '1,5'"),
        (["72.601", "950", "1.234"], "point in '72.601' may separate thousands.*decimal=comma"),
        ([f"{sign}{n}" for n in range(9) for sign in "$€"], "mixes units, as in '.0' and '€1'"),
        ([*(f"{n}%" for n in range(20)), "0.5"], "mixes units"),
        ([*map(str, range(400, 430)), "V57"] * 2, "'V57'.*categorical=a"),
        ([f"XOF {n}.50" for n in range(20)], "may hold numbers"),
        (["1", "0", "TRUE", "FALSE"], "both '1' and 'TRUE'"),
        (["M", "Male", "F"], "both 'M' and 'Male'"),
        (["02134", "10115", "99501"], "'02134'.*leading zero"),
        ([10115, 80331, 20095] * 20, "'10115'.*suggests codes"),
        (np.cumsum(np.arange(1, 41) ** 2), "suggests identifiers"),
        (np.random.default_rng(0).permutation(300)[:200], "suggests identifiers"),
        (np.repeat(np.arange(500, 700, 3), 2), "suggests identifiers"),
        ([*range(500, 700, 3), 530], "suggests identifiers"),
        (["€ 655.195", "€ 12.400"], "may separate thousands"),
        ([f"QAR {n},200" for n in range(1, 20)] * 3, "may hold numbers"),
        (list("YNTF"), "both 'Y' and 'T'"),
        (["Y", "yes", "no", "unknown"], "numeric=a with missing=unknown"),
        (["1/2/24", "13/2/24"], "date_order"),
        ([*map(str, range(50)), "lots"], "'lots' .1 of 51 rows"),
        ([*map(str, range(50)), *["unknown"] * 200], "'unknown'"),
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
    frame = pd.DataFrame({"id": [f"user{i}" for i in range(30)], "void": NAN, "age": [30, 40] * 15})
    encoder = TableEncoder.fit(frame.assign(patientID=np.arange(30) // 1.2 * 977))
    assert encoder.feature_names == ("age",)
    assert [note.split("'")[1] for note in encoder.notes] == ["id", "void", "patientID"]
    with pytest.raises(InputError, match=r"No column is left.*'id'"):
        TableEncoder.fit(frame[["id"]])


@pytest.mark.parametrize("name", ["zip", "PostCode", "store_id", "icd9", "Account No."])
def test_numbers_whose_name_suggests_codes_must_be_settled(name):
    values = [1010, 4020, 8010, 1010]
    with pytest.raises(InputError, match=f"'1010'.*categorical={name}.*numeric={name}"):
        encoded(values, name)
    assert encoded(values, name, categorical=name)[1].ravel().tolist() == [0, 1, 2, 0]
    assert encoded(values, name, numeric=name)[1].ravel().tolist() == values


@pytest.mark.parametrize(
    ("values", "settings", "expected"),
    [
        (["72.601", "950"], {"decimal": "comma"}, [72_601, 950]),
        (["72.601", "950"], {"numeric": "a"}, [72.601, 950]),
        (["1,234", "987"], {}, [1234, 987]),
        (["1,234", "987"], {"decimal": "comma"}, [1.234, 987]),
        (["1,23,456.5", "1 234", "1'234.5"], {}, [123_456.5, 1234, 1234.5]),
        (["12%", "0", "7.5 %"], {}, [0.12, 0, 0.075]),
        (["1 year", "2 years"], {}, [1, 2]),
        (["<5", "7", "lots"], {"numeric": "a"}, [5, 7, NAN]),
        (["XOF 1.5", "XOF 2"], {"numeric": "a"}, [1.5, 2]),
        (["1", "TRUE", "no", "?"], {"numeric": "a"}, [1, 1, 0, NAN]),
        (["3", "-999.0", "Unknown"], {"missing": ["-999", "unknown"]}, [3, NAN, NAN]),
        ([3.5, -999], {"missing": "a=-999"}, [3.5, NAN]),
        (["01/02/70", "02/02/70"], {"date_order": "day_first"}, [31 * 86_400, 32 * 86_400]),
        (["01/02/1970", "02/02/1970"], {"date_order": "month_first"}, [86_400, 32 * 86_400]),
        (["NA", "EU", ""], {}, [2, 1, 0]),
        (["NA", "Europe", ""], {"categorical": "a"}, [2, 1, 0]),
        (["$ 1,200.00", "$ -"], {}, [1200, 0]),
        (["Rs. 122,229", "Rs. 5"], {}, [122_229, 5]),
        (["€411K", "€4.4M", "€0"], {}, [411_000, 4_400_000, 0]),
        (["Y", "yes", "no", "unknown"], {"numeric": "a", "missing": "unknown"}, [1, 1, 0, NAN]),
    ],
)
def test_what_a_column_and_the_settings_say(values, settings, expected):
    encoder, x = encoded(values, **settings)
    np.testing.assert_allclose(x[:, 0], expected, rtol=1e-6)
    saved = TableEncoder.from_dict(json.loads(json.dumps(dataclasses.asdict(encoder))))
    for row, value in enumerate(values):
        assert_array_equal(saved.encode(pd.DataFrame({"a": [value]}))[0], x[row])


@pytest.mark.slow
@given(
    cents=st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=20),
    marks=st.sampled_from([",.", ".,", " ,", "\xa0,", "'."]),
    form=st.sampled_from(["{}", "${}", "R$ {}", "{} €", "{}€", "CHF {}", "{} kr.", "{} kg"]),
    negative=st.sampled_from(["-{}", "({})", "\u2212{}"]),
)
def test_formatted_amounts_equal_the_plain_ones(cents, marks, form, negative):
    def written(cent):
        text = form.format(f"{abs(cent) / 100:,.2f}".translate(str.maketrans(",.", marks)))
        return negative.format(text) if cent < 0 else text

    plain = encoded([cent / 100 for cent in cents], numeric="a")[1]
    assert_array_equal(encoded([*map(written, cents)])[1], plain)


@pytest.mark.slow
@given(seed=st.integers(0, 2**32 - 1), rows=st.integers(5, 3000))
def test_ordinary_quantities_are_read_as_they_are(seed, rows):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 90, rows),
            "year": np.sort(rng.integers(1990, 2000, rows)),
            "price": rng.lognormal(12, 1, rows).round(),
            "salary": rng.choice([30_000, 45_000, 60_000], rows),
            "lines_of_code": rng.poisson(300, rows),
            "score_post": rng.poisson(30, rows),
            "children_no": rng.poisson(2, rows),
            "paid": rng.poisson(900, rows),
            "sorted_age": np.sort(rng.integers(18, 90, max(rows, 300)))[:rows],
            "num_visits": rng.poisson(3, rows),
            "weight": rng.normal(70, 9, rows).round(3),
        }
    )
    for table in (frame, frame.astype(str)):
        encoder = TableEncoder.fit(table)
        offsets = [feature.offset for feature in encoder.features]
        np.testing.assert_allclose(encoder.encode(table) + offsets, frame, rtol=1e-6)


def test_many_numbers_with_one_suffix_are_a_quantity():
    encoder, x = encoded([f"{n}kg" for n in range(40, 60)])
    assert x[:, 0].tolist() == list(range(40, 60))
    assert encoder.encode(pd.DataFrame({"a": ["47kg"]})).tolist() == [[47]]


def test_a_new_table_is_read_as_the_fitted_one_was():
    fitted = {"day": ["13/01/1970"] * 2, "pay": ["1,5", "2,5"], "rate": ["5%", "7%"]}
    encoder = TableEncoder.fit(pd.DataFrame(fitted))
    new = pd.DataFrame({"day": ["02/01/1970"], "pay": ["1,234"], "rate": [0.05]})
    np.testing.assert_allclose(encoder.encode(new), [[86_400, 1.234, 0.05]], rtol=1e-6)
    with pytest.raises(InputError, match="'rate' should hold numbers such as 5%, but has '5'"):
        encoder.encode(new.assign(rate=5))


def test_limits_on_width():
    values = [f"rare{i}" for i in range(44)] * 2 + [f"usual{i}" for i in range(256)] * 3
    encoder, x = encoded(values)
    assert_array_equal(x[:, 0] == -1, np.arange(len(values)) < 88)
    assert "300 categories" in encoder.notes[0]
    with pytest.raises(InputError, match="over 10,000 features"):
        TableEncoder.fit(pd.DataFrame(dict.fromkeys(range(40), values)))


@pytest.mark.slow
@given(st.lists(st.tuples(st.integers(-99, 99), st.sampled_from("abAB?")), max_size=30), st.data())
def test_the_order_of_rows_does_not_matter(rows, data):
    rows = [(0, "a"), *rows]
    shuffled = data.draw(st.permutations(rows))
    encoder = TableEncoder.fit(pd.DataFrame(rows))
    assert encoder == TableEncoder.fit(pd.DataFrame(shuffled))
    letters = sorted({letter.lower() for _, letter in rows})
    expected = [(n, letters.index(letter.lower())) for n, letter in shuffled]
    assert_array_equal(encoder.encode(pd.DataFrame(shuffled)), expected)


def test_one_refusal_names_every_column_that_is_unclear():
    frame = pd.DataFrame({"zip": [1, 2, 3], "age": 30, "ill": ["Y", "yes", "no"]})
    with pytest.raises(InputError, match=r"ignore=zip to leave it out.\nColumn 'ill'"):
        TableEncoder.fit(frame)
