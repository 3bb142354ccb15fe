"""From a CSV, TSV or Parquet file to a DataFrame."""

from __future__ import annotations

import gzip
import itertools
import os
import re
import shutil
import tempfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ood_jax.data.table_cells import NO_NUMBER, NUMBER, SAVED_INDEX, column_names
from ood_jax.data.table_layout import Layout, find_layout
from ood_jax.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from duckdb import DuckDBPyConnection

SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz", ".parquet")
LAYOUT_LINES = 200

# These have one meaning with a decimal comma or point, and another with a separator of thousands.
_GROUPED = r"[+-]?[1-9]\d{0,2}%s\d{3}"


def is_table(path: str | os.PathLike[str]) -> bool:
    """Whether the name ends as those of the files that `read_table` reads, in any letter case."""
    return Path(path).name.lower().endswith(SUFFIXES)


def read_table(path: str | os.PathLike[str]) -> pd.DataFrame:
    """The N rows of a .csv, .tsv or .txt file (UTF-8, gzipped or not), or of a .parquet file.

    Commas, semicolons, tabs or bars separate the values. Titles above the header, empty rows and
    columns, a saved pandas index and spaces around values are dropped. A column whose every value
    is a number or a mark such as `?` or `NA` holds numbers and NaN. Any other holds text, in which
    only an empty cell is missing, since `NA` may be a name. `attrs["notes"]` has any warnings.
    """
    import duckdb

    path = Path(os.path.expanduser(path))
    try:
        _check_file(path)
        # DuckDB reads a copy, since it would take the user's path as a pattern or an address.
        with tempfile.TemporaryDirectory() as folder:
            settings: dict[str, Any] = {
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "temp_directory": folder,
            }
            with duckdb.connect(config=settings) as database:
                database.execute("SET enable_progress_bar = false")
                read = _read_parquet if path.name.lower().endswith(".parquet") else _read_text
                frame = read(database, path, Path(folder, "table"))
        if frame.empty:
            raise InputError("It has a header but no rows.")
        return frame
    except UnicodeError:
        cause = "It is not UTF-8 text. Save it again as UTF-8 (in Excel, as 'CSV UTF-8')."
    except (InputError, OSError, EOFError, zlib.error, duckdb.Error) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        cause = re.sub(r"'[^']*[/\\]table'", lambda _: repr(path.name), cause)
    raise InputError(f"Cannot read the table {str(path)!r}. {cause}")


def _check_file(path: Path) -> None:
    if not path.exists():
        raise InputError("There is no such file.")
    if path.is_dir():
        raise InputError("It is a folder, not a file.")
    if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods", ".numbers"):
        raise InputError("It is a spreadsheet. Save the sheet as 'CSV UTF-8'.")
    if not is_table(path):
        raise InputError(f"Its name must end in one of {', '.join(SUFFIXES)}.")


def _read_parquet(database: DuckDBPyConnection, path: Path, copy: Path) -> pd.DataFrame:
    shutil.copyfile(path, copy)
    database.execute("SET TimeZone = 'UTC'")
    frame = database.execute("FROM read_parquet(?, hive_partitioning = false)", [str(copy)]).df()
    return frame.drop(columns=[name for name in frame if re.fullmatch(SAVED_INDEX, name)])


def _read_text(database: DuckDBPyConnection, path: Path, copy: Path) -> pd.DataFrame:
    import pandas as pd

    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as source:
        lines = list(itertools.islice(source, LAYOUT_LINES))
        if any("\0" in line for line in lines):
            raise UnicodeError
        layout = find_layout(lines)
        # This also gives every line the same end, which DuckDB insists on.
        with copy.open("w", encoding="utf-8", newline="") as target:
            target.write("\n" * layout.start)  # Keeps the numbers of the lines.
            target.writelines(lines[layout.start :])
            shutil.copyfileobj(source, target)
    _load(database, copy, layout)
    _check_rows(database, layout)

    names = [*layout.header, *[""] * (layout.width - len(layout.header))]
    kept = [i for i, name in enumerate(names) if _is_wanted(database, i, name)]
    column_names([names[i] for i in kept])
    notes = [note for i in kept for note in _check_points(database, i, names[i], layout)]
    frame = pd.DataFrame({names[i]: _column(database, i, layout) for i in kept}, copy=False)
    if notes:
        frame.attrs["notes"] = tuple(notes)
    return frame


def _load(database: DuckDBPyConnection, copy: Path, layout: Layout) -> None:
    """Makes the table `cells` of stripped text. NULL is a cell that a short row lacks."""
    import duckdb

    columns = [f"c{i}" for i in range(layout.width)]
    # Trimming is slow, and most cells need none.
    stripped = ", ".join(
        f"CASE WHEN ascii({c}) IN (9, 32, 160) OR suffix({c}, ' ') OR suffix({c}, '\t') "
        f"OR suffix({c}, '\xa0') THEN trim({c}, ' \t\xa0') ELSE {c} END AS {c}"
        for c in columns
    )
    # DuckDB cannot pad rows in parallel when a quoted value spans lines.
    query = f"""
        CREATE TABLE cells AS FROM (
            SELECT {stripped} FROM read_csv(
                $path, columns = $columns, delim = $separator, quote = '"', escape = '"',
                auto_detect = false, header = false, hive_partitioning = false,
                null_padding = true, nullstr = '\x01', parallel = false)
        ) WHERE concat({", ".join(columns)}) NOT IN ('', $header)"""
    values = {
        "path": str(copy),
        "columns": dict.fromkeys(columns, "VARCHAR"),
        "separator": layout.separator,
        "header": "".join(layout.header),  # Files that were joined repeat it.
    }
    try:
        database.execute(query, values)
    except duckdb.InvalidInputException as error:
        found = re.search(r"Line: (\d+)\nOriginal Line: \s*(.{0,80})", str(error))
        where = f"Line {found[1]} ({found[2]})" if found else "A line"
        if "Expected Number of Columns" in str(error):
            raise _too_long(where, layout) from None
        if "Maximum line size" in str(error):
            raise InputError(f"{where} is over 2 MB long, or never closes a quote.") from None
        raise InputError(
            f'{where} has a stray or unclosed quote. Inside a quoted value, write " as "".'
        ) from None


def _too_long(where: str, layout: Layout) -> InputError:
    return InputError(
        f"{where} has more values than the header's {len(layout.header)}. Name every column, put "
        f"quotes around a value that holds {layout.separator!r}, and write numbers as 1234.5."
    )


def _check_rows(database: DuckDBPyConnection, layout: Layout) -> None:
    def describe(row: tuple[Any, ...]) -> str:
        text = layout.separator.join(cell for cell in row[1:] if cell is not None)
        return f"Row {row[0] + 1:,} below the header ({text[:80]})"

    select = "SELECT rowid, * FROM cells"
    named = max(i for i, name in enumerate(layout.header) if name) + 1
    if row := _first(database, f"{select} WHERE c{named - 1} IS NULL"):
        raise InputError(
            f"{describe(row)} has {sum(cell is not None for cell in row[1:])} of the header's "
            f"{named} values. Complete it or remove it."
        )
    for i in range(len(layout.header), layout.width):
        if row := _first(database, f"{select} WHERE c{i} != ''"):
            raise _too_long(describe(row), layout)
    if row := _first(database, f"{select} WHERE rowid = (SELECT max(rowid) FROM cells)"):
        i, word = next((i, cell) for i, cell in enumerate(row[1:]) if cell)
        if re.fullmatch(r"(grand )?totals?:?|sum:?", word, re.IGNORECASE) and not _first(
            database, f"{select} WHERE c{i} = '{word}' AND rowid < {row[0]}"
        ):
            raise InputError(f"{describe(row)} looks like a total of the others. Remove it.")


def _is_wanted(database: DuckDBPyConnection, i: int, name: str) -> bool:
    """False for an empty column without a name, and for a saved index."""
    if name:
        return not re.fullmatch(SAVED_INDEX, name)
    if (value := _find(database, i, "true")) is None:
        return False
    if i == 0:
        unique = _first(database, "SELECT count(DISTINCT c0) = count(*) FROM cells") == (True,)
        if _all_match(database, 0, r"\d+") or (unique and not _all_match(database, 0, NUMBER)):
            return False
    raise InputError(f"Column {i + 1} holds values such as {value!r}, but has no name. Name it.")


def _check_points(database: DuckDBPyConnection, i: int, name: str, layout: Layout) -> list[str]:
    """Refuses, or notes, a column in which every point may separate thousands."""
    grouped = _GROUPED % r"\."
    if not _all_match(database, i, rf"{grouped}|[+-]?\d{{1,3}}"):
        return []
    if (value := _find(database, i, f"contains(c{i}, '.')")) is None:
        return []
    doubt = f"In column {name!r}, the point in {value!r} may separate thousands"
    semicolons = layout.separator == ";"
    # Whoever writes the fraction 1.230 in full also writes 5.000, not 5.
    zeros = _find(database, i, f"c{i} LIKE '%.%0'")
    if (semicolons or zeros) and _find(database, i, f"c{i} NOT LIKE '%.%' AND c{i} != '0'"):
        raise InputError(f"{doubt}. Remove such points, or write a fraction as {value}0.")
    return [f"{doubt}. It was read as a decimal point."] if semicolons else []


def _column(database: DuckDBPyConnection, i: int, layout: Layout) -> pd.Series:
    import pandas as pd

    def fetch(expression: str) -> np.ndarray:
        return database.execute(f"SELECT {expression} AS v FROM cells").fetchnumpy()["v"]

    def numbers(expression: str) -> pd.Series:
        return pd.Series(np.ma.filled(fetch(f"TRY_CAST({expression} AS DOUBLE)"), np.nan))

    # Codes stay text: 007 is a name as well as a number, and a float cannot hold 19 digits.
    is_code = rf"regexp_full_match(c{i}, '0\d+|-?\d{{16,}}')"
    if _all_match(database, i, NUMBER) and _find(database, i, is_code) is None:
        values = numbers(f"c{i}")
        is_whole = ((values % 1 == 0) & (values.abs() < 2**53)).all()
        return values.astype(np.int64) if is_whole else values
    if layout.separator != "," and _all_match(database, i, r"[+-]?\d+(,\d+)?([eE][+-]?\d+)?"):
        is_fraction = f"contains(c{i}, ',') AND NOT regexp_full_match(c{i}, '{_GROUPED % ','}')"
        if _find(database, i, is_fraction):
            return numbers(f"replace(c{i}, ',', '.')")
    # Equal values share one string, so that a cell costs 8 bytes.
    codes, texts = pd.factorize(fetch(f"c{i}"))
    return pd.Series(np.where(texts == "", None, texts)[codes], dtype=object)


def _all_match(database: DuckDBPyConnection, i: int, pattern: str) -> bool:
    return _find(database, i, f"NOT regexp_full_match(c{i}, '{pattern}')") is None


def _find(database: DuckDBPyConnection, i: int, condition: str) -> str | None:
    """The first value of column `i` that meets the condition and is no mark for a missing one."""
    marks = "|".join(re.escape(mark) for mark in sorted(NO_NUMBER))
    present = f"NOT regexp_full_match(c{i}, '(?i){marks}')"
    row = _first(database, f"SELECT c{i} FROM cells WHERE {condition} AND {present}")
    return row[0] if row else None


def _first(database: DuckDBPyConnection, query: str) -> tuple[Any, ...] | None:
    return database.execute(f"{query} LIMIT 1").fetchone()
