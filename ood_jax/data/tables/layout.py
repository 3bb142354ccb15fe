"""Where the table lies among a file's rows: its separator, its header and its last row."""

from __future__ import annotations

import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from etils import epy

from ood_jax.data.tables.numbers import NUMBER, matches
from ood_jax.errors import InputError, some

with epy.lazy_imports():
    import pandas as pd
    import pyarrow as pa
    import pyarrow.compute as pc

FIRST_ROWS = 200
_CELLS_AT_ONCE = 50_000

Row = list[str]


def find_separator(lines: list[str]) -> str:
    """The character that splits most of these lines into equally many cells."""

    def agreement(separator: str) -> tuple[int, int]:
        widths, own = [], map(spaced, lines) if separator == " " else lines
        with contextlib.suppress(csv.Error):  # It is named when the whole file is read.
            for row in csv.reader(own, delimiter=separator, skipinitialspace=True):
                widths += [len(row)] * any(map(str.strip, row))
        count, width = _commonest(widths)
        return (count, width) if width > 1 else (0, 0)

    # On a tie the earlier wins, since commas also occur inside numbers.
    best = max("\t;|,", key=agreement)
    (count, width), (spaced_count, spaced_width) = agreement(best), agreement(" ")
    is_aligned = any("  " in line for line in lines) and spaced_width > width
    is_better = not count or (best == "\t" and (spaced_count > count or is_aligned))
    if is_better and spaced_count == sum(bool(line.strip()) for line in lines):
        return " "
    return best if count else ","


def spaced(line: str) -> str:
    """A line whose values are apart by any white space, with spaces alone."""
    return line.strip().replace("\t", " ")


def to_frame(rows: Iterator[Row]) -> pd.DataFrame:
    """The stripped cells of the table in these rows, without its titles and empty rows."""
    filled = ([cell.strip() for cell in row] for row in rows if any(map(str.strip, row)))
    if not (first := [*itertools.islice(filled, FIRST_ROWS)]):
        raise InputError("It is empty.")
    used = _commonest([_span(row) for row in first])[1]
    start = next((at for at, row in enumerate(first) if not _is_title(row, used)), 0)
    start += _is_above_header(*first[start : start + 3])
    has_header = not _is_data(first[start], first[start + 1 :])
    header = first[start] if has_header else [""] * len(first[start])
    body, notes, parts = itertools.chain(first[start + has_header :], rows), [], []
    while batch := [*itertools.islice(body, _CELLS_AT_ONCE // len(header) + 1)]:
        parts.append(_cells(batch, header))
    if not parts:
        raise InputError("It has a header but no rows.")
    cells, lengths, counts = zip(*parts, strict=True)
    table, length, count = pa.concat_tables(cells), np.concatenate(lengths), np.concatenate(counts)

    def row_at(at: int) -> Row:
        return [column[at].as_py() for column in table.columns]

    named, end = max((i + 1 for i, name in enumerate(header) if name), default=used), len(count)
    while used > 2 and end and count[end - 1] == 1:
        if re.fullmatch(NUMBER, line := "".join(row_at(end - 1))):
            break
        notes.append(f"The line {line[:120]!r} below the table was left out.")
        end -= 1
    for at in np.flatnonzero(length[:end] < named)[:1]:
        raise _wrong_length(row_at(at)[: length[at]], named)
    columns = dict(enumerate(table[:end].columns))
    columns = {i: c for i, c in columns.items() if header[i] or not matches(c, "").all()}
    # For `rank`: a title may be the header's first row, and the rows' names may be its methods.
    titles = tuple(tuple("".join(row[i : i + 1]) for i in columns) for row in first[:start])
    aside: dict[str, Any] = {"titles": titles} if titles else {}
    if has_header and columns and not header[at := min(columns)] and _is_index(columns[at]):
        names = columns.pop(at)
        if end <= 10_000 and not matches(names, r"\d+").all():
            aside["row_names"] = tuple(names.to_pylist())
    if unnamed := [f"column{i + 1}" for i in columns if not header[i]]:
        said = "The file has no header. " * (not has_header)
        notes.append(f"{said}Columns without a name are called {some(unnamed)}.")
    frame = pd.DataFrame({i: pd.arrays.ArrowStringArray(c) for i, c in columns.items()})
    frame.columns = [header[i] or f"column{i + 1}" for i in columns]
    frame.attrs = aside | ({"notes": tuple(notes)} if notes else {})
    return frame


def _cells(rows: list[Row], header: Row) -> tuple[Any, np.ndarray, np.ndarray]:
    """The rows that hold data as an Arrow table, with their lengths and their filled cells."""
    width, lengths = len(header), np.fromiter(map(len, rows), int)
    for at in np.flatnonzero(lengths != width):
        if any(map(str.strip, rows[at][width:])):
            raise _wrong_length(rows[at], width)
        rows[at] = [*rows[at], *[""] * width][:width]
    flat = pc.utf8_trim_whitespace(pa.array(rows, pa.list_(pa.large_string())).values)
    counts = np.count_nonzero(np.reshape(pc.binary_length(flat), (-1, width)), axis=1)
    # Files that were joined repeat their header.
    suspects = np.flatnonzero(pc.equal(flat[::width], header[0]))
    counts[[at for at in suspects if [*map(str.strip, rows[at])] == header]] = 0
    kept = np.flatnonzero(counts)
    table = pa.table({str(i): flat.take(kept * width + i) for i in range(width)})
    return table, lengths[kept], counts[kept]


def _wrong_length(row: Row, width: int) -> InputError:
    return InputError(
        f"The row {','.join(row)[:120]!r} has {len(row)} values, and the header has {width}. Give "
        "each row every value, and put quotes around a value that holds the separator."
    )


def _is_index(column: Any) -> bool:
    """Whether a first column without a name is what pandas or R saves as the rows' names."""
    share = len(column.unique()) / len(column)  # Joined frames repeat their rows' numbers.
    is_text = not matches(column, NUMBER).all()
    return bool(share == 1 if is_text else matches(column, r"\d+").all() and share > 0.3)


def _commonest(values: list[int]) -> tuple[int, int]:
    return max(((n, value) for value, n in collections.Counter(values).items()), default=(0, 0))


def _span(cells: Row) -> int:
    filled = [i for i, cell in enumerate(cells) if cell]
    return filled[-1] - filled[0] + 1


def _is_title(cells: Row, used: int) -> bool:
    if used == 2 and len(cells) == 2 and not cells[0]:
        return False  # The header of a saved index and one column.
    filled = sum(map(bool, cells))
    return 2 * filled <= used or (cells[0].startswith("#") and filled < used)


def _is_above_header(row: Row, *below: Row) -> bool:
    """Whether a row with gaps or numbers lies above a full row of words, and that above numbers."""
    if len(below) < 2:
        return False
    own, words, data = ([bool(re.fullmatch(NUMBER, cell)) for cell in r] for r in (row, *below))
    has_gap = not all(row) or len(row) < len(below[0]) or any(own)
    are_names = all(below[0]) and not any(words) and len({*below[0]}) == len(words)
    return has_gap and are_names and sum(data) >= 2 and 2 * sum(own) <= len(own)


def _is_data(header: Row, body: list[Row]) -> bool:
    """Whether the would-be names are numbers, or values that their own columns repeat."""
    names = {i: name for i, name in enumerate(header) if name}
    numbers = {i: float(name) for i, name in names.items() if re.fullmatch(NUMBER, name)}
    if len(numbers) > 1 and [names[i] for i in numbers] == [str(i) for i in range(len(numbers))]:
        return False  # What pandas calls the columns of an array.
    body = [row for row in body if row != header]
    words = names.keys() - numbers.keys()
    repeated = sum(any(row[i : i + 1] == [names[i]] for row in body) for i in words)
    # Years and wavelengths are names too, and come in order.
    steps = {(b > a) - (b < a) for a, b in itertools.pairwise(numbers.values())}
    in_order = steps in ({1}, {-1}) and not repeated
    return repeated == len(words) or (2 * (len(numbers) + repeated) > len(names) and not in_order)
