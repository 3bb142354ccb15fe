"""From the text cells of a file, held by DuckDB, to columns of numbers or text."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from ood_jax.data.table_cells import NO_NUMBER, NUMBER, SAVED_INDEX, column_names
from ood_jax.data.table_layout import Layout
from ood_jax.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from duckdb import DuckDBPyConnection

# These have one meaning with a decimal comma or point, and another with a separator of thousands.
_GROUPED = r"[+-]?[1-9]\d{0,2}%s\d{3}"

_MARKS = "|".join(re.escape(mark) for mark in sorted(NO_NUMBER))


def typed_frame(database: DuckDBPyConnection, layout: Layout) -> pd.DataFrame:
    """The N rows of the table `cells`, whose columns c0, c1, ... are typed from all of them."""
    import pandas as pd

    names = [*layout.header, *[""] * (layout.width - len(layout.header))]
    kept = [i for i, name in enumerate(names) if _is_wanted(database, i, name)]
    column_names([names[i] for i in kept])
    notes = [note for i in kept for note in _check_points(database, i, names[i], layout)]
    frame = pd.DataFrame({names[i]: _column(database, i, layout) for i in kept}, copy=False)
    if notes:
        frame.attrs["notes"] = tuple(notes)
    return frame


def _is_wanted(database: DuckDBPyConnection, i: int, name: str) -> bool:
    """False for an empty column without a name, and for a saved index."""
    if name:
        return not re.fullmatch(SAVED_INDEX, name)
    if (value := _find(database, i, "true")) is None:
        return False
    if i == 0:
        unique = first_row(database, "SELECT count(DISTINCT c0) = count(*) FROM cells") == (True,)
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

    def numbers(expression: str) -> np.ndarray:
        return np.ma.filled(fetch(f"TRY_CAST({expression} AS DOUBLE)"), np.nan)

    # Codes stay text: 007 is a name as well as a number, and a float cannot hold 19 digits.
    is_code = rf"regexp_full_match(c{i}, '0\d+|-?\d{{16,}}')"
    if _find(database, i, f"({is_code} OR NOT regexp_full_match(c{i}, '{NUMBER}'))") is None:
        values = numbers(f"c{i}")
        if not np.isnan(values).all():
            is_whole = ((values == values.round()) & (np.abs(values) < 2**53)).all()
            return pd.Series(values.astype(np.int64) if is_whole else values)
    if layout.separator != "," and _all_match(database, i, r"[+-]?\d+(,\d+)?([eE][+-]?\d+)?"):
        is_fraction = f"contains(c{i}, ',') AND NOT regexp_full_match(c{i}, '{_GROUPED % ','}')"
        if _find(database, i, is_fraction):
            return pd.Series(numbers(f"replace(c{i}, ',', '.')"))
    # Equal values share one string, so that a cell costs 8 bytes.
    codes, texts = pd.factorize(fetch(f"c{i}"))
    return pd.Series(np.where(texts == "", None, texts)[codes], dtype=object)


def _all_match(database: DuckDBPyConnection, i: int, pattern: str) -> bool:
    return _find(database, i, f"NOT regexp_full_match(c{i}, '{pattern}')") is None


def _find(database: DuckDBPyConnection, i: int, condition: str) -> str | None:
    """The first value of column `i` that meets the condition and is no mark for a missing one."""
    present = f"NOT regexp_full_match(c{i}, '(?i){_MARKS}')"
    row = first_row(database, f"SELECT c{i} FROM cells WHERE {condition} AND {present}")
    return row[0] if row else None


def first_row(database: DuckDBPyConnection, query: str) -> tuple[Any, ...] | None:
    """The first row that the query gives, if any."""
    return database.execute(f"{query} LIMIT 1").fetchone()
