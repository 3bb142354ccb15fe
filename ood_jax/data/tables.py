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

from ood_jax.data.table_cells import SAVED_INDEX
from ood_jax.data.table_layout import Layout, find_layout
from ood_jax.data.table_totals import LAST_ROWS
from ood_jax.data.table_types import first_row, typed_frame
from ood_jax.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from duckdb import DuckDBPyConnection

SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz", ".parquet")
LAYOUT_LINES = 200

# A last row of our own. After an unclosed quote, DuckDB drops the rest of the file in silence.
_END = "\x02"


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
            target.write(f"\n{_END}\n")
    _load(database, copy, layout)
    _check_rows(database, layout)
    return typed_frame(database, layout)


def _load(database: DuckDBPyConnection, copy: Path, layout: Layout) -> None:
    """Makes the table `cells` of stripped text. NULL is a cell that a short row lacks."""
    import duckdb

    columns = [f"c{i}" for i in range(layout.width)]
    stripped = ", ".join(f"trim({c}, ' \t\xa0') AS {c}" for c in columns)
    # DuckDB cannot pad rows in parallel when a quoted value spans lines.
    query = f"""
        CREATE TABLE cells AS SELECT {stripped} FROM read_csv(
            $path, columns = $columns, delim = $separator, quote = '"', escape = '"',
            auto_detect = false, header = false, hive_partitioning = false,
            null_padding = true, nullstr = '\x01', parallel = false)"""
    values = {
        "path": str(copy),
        "columns": dict.fromkeys(columns, "VARCHAR"),
        "separator": layout.separator,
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
    if database.execute("DELETE FROM cells WHERE c0 = ?", [_END]).fetchone() == (0,):
        (rows,) = first_row(database, "SELECT count(*) FROM cells") or (0,)
        raise InputError(
            f"A quote near row {max(rows, 1):,} below the header is never closed. Inside a quoted "
            'value, write " as "".'
        )
    # Empty rows go, and so does the header where files that were joined repeat it.
    joined = f"concat({', '.join(columns)})"
    database.execute(f"DELETE FROM cells WHERE {joined} IN ('', ?)", ["".join(layout.header)])


def _too_long(where: str, layout: Layout) -> InputError:
    return InputError(
        f"{where} has more values than the header's {len(layout.header)}. Name every column, put "
        f"quotes around a value that holds {layout.separator!r}, and write numbers as 1234.5."
    )


def _check_rows(database: DuckDBPyConnection, layout: Layout) -> None:
    def describe(row: tuple[Any, ...]) -> str:
        text = layout.separator.join(cell for cell in row[1:] if cell is not None)
        return f"The row {text[:120]!r}"

    select = "SELECT rowid, * FROM cells"
    named = max(i for i, name in enumerate(layout.header) if name) + 1
    if row := first_row(database, f"{select} WHERE c{named - 1} IS NULL"):
        raise InputError(
            f"{describe(row)} has {sum(cell is not None for cell in row[1:])} of the header's "
            f"{named} values. Complete it or remove it."
        )
    for i in range(len(layout.header), layout.width):
        if row := first_row(database, f"{select} WHERE c{i} != ''"):
            raise _too_long(describe(row), layout)
    for row in database.execute(f"{select} ORDER BY rowid DESC LIMIT {LAST_ROWS}").fetchall():
        i, word = next((i, cell) for i, cell in enumerate(row[1:]) if cell)
        if re.fullmatch(r"(grand )?totals?:?|sum:?", word, re.IGNORECASE) and not first_row(
            database, f"{select} WHERE c{i} = '{word}' AND rowid != {row[0]}"
        ):
            raise InputError(f"{describe(row)} looks like a total of the others. Remove it.")
