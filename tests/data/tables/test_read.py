"""From files to DataFrames."""

import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xlwt
from hypothesis import example, given
from hypothesis import strategies as st

from ood_jax.data.tables import is_table, read_cells, read_table, table_dataset
from ood_jax.errors import InputError

CLEAN = "age,job,pay,y\n39,cook,1.5,no\n50,vet,-2.25,yes\n28,cook,30,yes\n"
LINES = CLEAN.splitlines()
VALUES = {
    "age": [39, 50, 28],
    "job": ["cook", "vet", "cook"],
    "pay": [1.5, -2.25, 30],
    "y": ["no", "yes", "yes"],
}
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name)

    return read


SPELLINGS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", ", ").replace("vet", '"vet"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "title": "Staff\n\n" + CLEAN,
    "title with a comma": "Staff, 2024\n" + SEMICOLONS,
    "padded title": "Staff,,,\nSaved:,today,,\n,,,\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("no\n", "no\n\n,,,\n  \n,\n") + ",,,\n",
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "comma after each row": LINES[0] + "\n" + "".join(f"{line},\n" for line in LINES[1:]),
    "index": pd.DataFrame(VALUES).to_csv(),
    "index saved twice": pd.DataFrame({"Unnamed: 0": [4, 5, 6]} | VALUES).to_csv(),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "aligned by spaces": CLEAN.replace(",", "   "),
    "spaces and tabs": CLEAN.replace(",", "  ").replace("  no", '\t"no"'),
    "double tabs": CLEAN.replace(",", "\t").replace("vet", "\tvet"),
    "a row above the header": ",X1,X2,Y\n" + CLEAN,
    "title with a year": "Study,Cohort 2,2024,\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "old line ends": CLEAN.replace("\n", "\r"),
    "currency": CLEAN.replace("1.5", "$1.50").replace("-2.25", "($2.25)").replace("30", "$30"),
    "column twice": "".join(f"{line},{line.split(',')[0]}\n" for line in LINES),
    "header again": CLEAN.replace("no\n", f"no\n{LINES[0]}\n"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_table(read, spelling):
    frame = read(SPELLINGS[spelling])
    assert list(frame.to_dict("list").items()) == list(VALUES.items())
    assert "notes" not in frame.attrs


@pytest.mark.parametrize("name", ["it's a [1].CSV", "*.tsv", "y=1.txt", "a.csv.GZ", "uci.data"])
def test_a_path_is_literal(read, name):
    read("a,b\n1,2\n", "other.tsv")
    content = gzip.compress(CLEAN.encode()) if name.endswith("GZ") else CLEAN
    assert is_table(name)
    assert read(content, name).to_dict("list") == VALUES


def test_parquet_keeps_its_types_and_drops_a_saved_index(tmp_path):
    seen = pd.Timestamp(3600, unit="s", tz="UTC")
    values = {"site": ["NA"], "pay": [1.25], "seen": [seen], "post": pd.Categorical([10115])}
    pd.DataFrame(values, index=[7]).to_parquet(tmp_path / "[a].PARQUET")
    pd.testing.assert_frame_equal(read_table(tmp_path / "[a].PARQUET"), pd.DataFrame(values))
    pd.DataFrame(values).set_index("site").to_parquet(tmp_path / "b.parquet")
    assert list(read_table(tmp_path / "b.parquet")) == list(values)
    pd.DataFrame(values).set_index("pay", drop=False).to_parquet(tmp_path / "c.parquet")
    assert list(read_table(tmp_path / "c.parquet")) == list(values)


@pytest.mark.slow
@given(
    word=st.text("aé€£üñ°–’ ", min_size=1, max_size=5),  # noqa: RUF001
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    rows=st.sampled_from([0, 1, 3000]),
)
@example(word="é", encoding="utf-8", rows=3000)
def test_each_encoding_gives_the_same_text(tmp_path_factory, word, encoding, rows):
    path = tmp_path_factory.mktemp("tables") / "table.csv"
    path.write_bytes(("a,b\n" + "1,plain\n" * rows + f"2,<{word}>\n").encode(encoding))
    assert read_table(path)["b"].iloc[-1] == f"<{word}>"


def write_workbook(path, sheets):
    if path.suffix == ".xls":
        book = xlwt.Workbook()
        for name, rows in sheets.items():
            sheet = book.add_sheet(name)
            for (row, column), value in np.ndenumerate(np.array(rows, object)):
                sheet.write(row, column, value)
        book.save(path)
        return
    with pd.ExcelWriter(path, "odf" if path.suffix == ".ods" else "openpyxl") as writer:
        for name, rows in sheets.items():
            pd.DataFrame(rows).to_excel(writer, sheet_name=name, header=False, index=False)


@pytest.mark.parametrize("suffix", [".xlsx", ".xls", ".ods"])
def test_a_workbook_gives_the_same_table(suffix, tmp_path):
    path = tmp_path / f"staff{suffix}"
    rows = [["Staff", *[None] * 3], [None] * 4, [*VALUES], *zip(*VALUES.values(), strict=True)]
    write_workbook(path, {"About": [["Made up"]], "Staff": rows})
    assert read_table(path).to_dict("list") == VALUES
    write_workbook(path, {"Other": [["a", "b"], [72.601, "x"], [950, "y"]], "Staff": rows})
    with pytest.raises(InputError, match="Set sheet to one of: Other, Staff"):
        read_table(path)
    assert read_table(path, "staff").to_dict("list") == VALUES
    assert read_table(path, "1")["a"].tolist() == [72.601, 950]
    write_workbook(path, {"Typed as text": [["a", "b"], ["72.601", "x"], [950, "y"]]})
    with pytest.raises(InputError, match="may separate thousands"):
        table_dataset(read_cells(path), label="b")


def test_a_workbooks_dates_truths_and_merged_cells(tmp_path):
    frame = pd.DataFrame({"site": list("aab"), "row": [0.5, 1, 2], "ill": [True, False, True]})
    frame["day"] = pd.to_datetime(["2024-02-01", "2024-02-02", "2024-02-04"])
    frame.set_index(["site", "row"]).to_excel(tmp_path / "a.xlsx", merge_cells=True)
    data = table_dataset(read_cells(tmp_path / "a.xlsx"), label="ill", env="site")
    assert (data.env.tolist(), data.class_names) == ([0, 0, 1], ("False", "True"))
    assert np.diff(data.x[:, 1]).tolist() == [86_400, 2 * 86_400]


def test_columns_without_names_get_some_and_a_footnote_goes(read):
    frame = read("\n".join(LINES[1:]) + "\nSource: our records\n", "a.data")
    assert frame.to_dict("list") == {f"column{i}": v for i, v in enumerate(VALUES.values(), 1)}
    assert "'Source: our records' below" in frame.attrs["notes"][0]
    assert "no header" in frame.attrs["notes"][1]
    assert list(read(CLEAN.replace("job", ""))) == ["age", "column2", "pay", "y"]


def test_a_second_column_of_one_name_can_be_settled(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN.replace("pay", "age"))
    data = table_dataset(read_cells(tmp_path / "a.csv"), label="y", ignore="age.1")
    assert data.x[:, 0].tolist() == VALUES["age"]


def test_marks_are_missing_among_numbers_and_stay_among_words(read):
    frame = read("n,site,code,part\n1,NA,007,1_2\n?,None,7,1_3\nNA,,8,1_4\n")
    np.testing.assert_array_equal(frame["n"], [1, np.nan, np.nan])
    assert frame["site"].tolist() == ["NA", "None", None]
    assert frame["code"].tolist() == ["007", "7", "8"]
    assert frame["part"].tolist() == ["1_2", "1_3", "1_4"]


def test_types_come_from_all_rows(read):
    frame = read("a,b\n" + "1,1\n" * 30_000 + "1.5,many\n")
    assert frame.iloc[-1].tolist() == [1.5, "many"]


def test_a_long_column_of_measurements_keeps_its_gaps_and_shows_the_decimal_mark(tmp_path):
    values = np.arange(3000) / 8 + 0.0625
    rows = "".join(f"{value};1.234;{row % 2}\n" for row, value in enumerate(values))
    (tmp_path / "a.csv").write_text(f"a;b;y\n{rows}NA;2.345;0\n;2.345;1\n")
    data = table_dataset(read_cells(tmp_path / "a.csv"), label="y")
    np.testing.assert_array_equal(data.x[:, 0], [*values, np.nan, np.nan])
    assert data.x[0, 2] == pytest.approx(1.234)
    (tmp_path / "a.csv").write_text(f"a;b;y\n{rows}lots;2.345;0\n")
    with pytest.raises(InputError, match="should hold numbers, but has 'lots'"):
        table_dataset(read_cells(tmp_path / "a.csv"), label="y")


@pytest.mark.parametrize("header", ["0,1,2", "2019,2020,y"])
def test_numbers_can_name_columns(read, header):
    assert list(read(f"{header}\n5,3,a\n4,1,b\n")) == header.split(",")


FAULTS = {
    "'1,vet' has 2 values, and the header has 4": CLEAN + "1,vet\n",
    "'1,vet,2,5,no' has 5 values": CLEAN + "1,vet,2,5,no\n",
    "'2,vet,2,5,no' has 5": "T\n" + CLEAN + "1,a,2,no\n" * 300 + "2,vet,2,5,no\n",
    "unclosed quote at or above line 6": CLEAN + '1,"vet,2,no\n3,vet,2,no\n',
    "unclosed quote": CLEAN + '1,vet,2,no,"\n3,vet,2,no\n',
    "stray .* line 5": CLEAN + '1,"vet"s,2,no\n',
    "It is empty": "\n \n",
    "no rows": LINES[0],
    "UTF-16 with a byte-order mark": CLEAN.encode("utf-16-le"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(read, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read(FAULTS[message])


def test_other_files_are_refused(read, tmp_path):
    refusals = {"a.xlsx": "a.xlsx", "a.json": "must end", "a.csv.gz": "Not a gzipped"}
    for name, message in (refusals | {"a.parquet": "a.parquet"}).items():
        with pytest.raises(InputError, match=message):
            read(CLEAN, name)
    with pytest.raises(InputError, match="no such file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match=r"Two columns are named 'age'.*'age.1'"):
        read(CLEAN.replace("pay", "age"))


@given(
    rows=st.lists(
        st.tuples(st.floats(-1e9, 1e9), st.text("ab ,;|\t\"'#\né", max_size=6)),
        min_size=2,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t"),
    index=st.booleans(),
)
def test_what_pandas_writes_is_read_back(tmp_path_factory, rows, separator, index):
    path = tmp_path_factory.mktemp("tables") / "table.csv"
    values = {"number": [n + 1e-5 for n, _ in rows], "text": [f"<{text}>" for _, text in rows]}
    pd.DataFrame(values).to_csv(path, sep=separator, index=index)
    assert read_table(path).to_dict("list") == values


def test_importing_waits_for_no_reader():
    code = (
        "import sys, ood_jax.data;"
        "assert not {'pandas', 'pyarrow', 'python_calamine'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
