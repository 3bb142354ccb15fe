"""From files to DataFrames."""

import gzip
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ood_jax.data.tables import is_table, read_table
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
    "header again": CLEAN.replace("no\n", f"no\n{LINES[0]}\n"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_table(read, spelling):
    frame = read(SPELLINGS[spelling])
    assert list(frame.to_dict("list").items()) == list(VALUES.items())
    assert not frame.attrs


@pytest.mark.parametrize("name", ["it's a [1].CSV", "*.tsv", "y=1.txt", "a.csv.GZ"])
def test_a_path_is_literal(read, name):
    read("a,b\n1,2\n", "other.tsv")
    content = gzip.compress(CLEAN.encode()) if name.endswith("GZ") else CLEAN
    assert is_table(name)
    assert read(content, name).to_dict("list") == VALUES


def test_parquet_keeps_its_types_and_drops_a_saved_index(tmp_path):
    duckdb.connect().execute(
        "COPY (SELECT 7 AS __index_level_0__, 'NA' AS site, 1.25::DECIMAL(4, 2) AS pay, "
        "TIMESTAMPTZ '1970-01-01 02:00:00+01' AS seen) TO ? (FORMAT parquet)",
        [str(tmp_path / "a.parquet")],
    )
    frame = read_table((tmp_path / "a.parquet").rename(tmp_path / "[a].PARQUET"))
    seen = pd.Timestamp(3600, unit="s", tz="UTC")
    assert frame.to_dict("list") == {"site": ["NA"], "pay": [1.25], "seen": [seen]}


def test_marks_are_missing_among_numbers_and_stay_among_words(read):
    frame = read("n,site,code,part\n1,NA,007,1_2\n?,None,7,1_3\nNA,,8,1_4\n")
    np.testing.assert_array_equal(frame["n"], [1, np.nan, np.nan])
    assert frame["site"].tolist() == ["NA", "None", None]
    assert frame["code"].tolist() == ["007", "7", "8"]
    assert frame["part"].tolist() == ["1_2", "1_3", "1_4"]


def test_types_come_from_all_rows(read):
    frame = read("a,b\n" + "1,1\n" * 30_000 + "1.5,many\n")
    assert frame.iloc[-1].tolist() == [1.5, "many"]


@pytest.mark.parametrize("header", ["0,1,2", "2019,2020,y"])
def test_numbers_can_name_columns(read, header):
    assert list(read(f"{header}\n5,3,a\n4,1,b\n")) == header.split(",")


def test_a_point_that_may_separate_thousands_is_noted(read):
    frame = read("a;b\n1.234;x\n5.678;y\n")
    assert frame["a"].tolist() == [1.234, 5.678]
    assert "'1.234' may separate thousands" in frame.attrs["notes"][0]


FAULTS = {
    "'1,vet' has 2 of the header's 4": CLEAN + "1,vet\n",
    "'1,vet,2,5,no' has more values": CLEAN + "1,vet,2,5,no\n",
    r"Line 306 \(1,vet,2,5,no\) has more": "T\n" + CLEAN + "1,a,2,no\n" * 300 + "1,vet,2,5,no\n",
    "quote near row 4": CLEAN + '1,"vet,2,no\n3,vet,2,no\n',
    "never closed": CLEAN + '1,vet,2,no,"\n3,vet,2,no\n',
    "Line 5 .* stray": CLEAN + '1,"vet"s,2,no\n',
    "Two columns are named 'age'": CLEAN.replace("pay", "age"),
    "Column 2 .*'cook'.* no name": CLEAN.replace("job", ""),
    "no header: line 1": "\n".join(LINES[1:]),
    "looks like a total": CLEAN + "Total,,29.25,\n",
    "'Sum,,1,' looks like a total": CLEAN + "Sum,,1,\n,,,\nExported today,,,\n",
    "column 'a', the point in '1.234'": "a;b\n1.234;x\n987;y\n",
    "It is empty": "\n \n",
    "no rows": LINES[0],
    "not UTF-8": CLEAN.replace("cook", "café").encode("cp1252"),
    "as UTF-8": CLEAN.encode("utf-16-le"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(read, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read(FAULTS[message])


def test_other_files_are_refused(read, tmp_path):
    refusals = {"a.xlsx": "spreadsheet", "a.json": "must end", "a.csv.gz": "Not a gzipped"}
    for name, message in (refusals | {"a.parquet": "'a.parquet'"}).items():
        with pytest.raises(InputError, match=message):
            read(CLEAN, name)
    with pytest.raises(InputError, match="no such file"):
        read_table(tmp_path / "absent.csv")
    assert not is_table("a.xlsx")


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


def test_importing_waits_for_neither_pandas_nor_duckdb():
    code = (
        "import sys, ood_jax.data.tables, ood_jax.data.table_dataset;"
        "assert not {'pandas', 'duckdb'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
