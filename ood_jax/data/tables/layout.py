"""Where the table lies among a file's rows: its separator, its header and its last row."""

import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator

import pandas as pd
import pyarrow as pa

from ood_jax.data.tables.values import NUMBER
from ood_jax.errors import InputError, some

FIRST_ROWS = 200
_CELLS_AT_ONCE = 50_000

Row = list[str]


def find_separator(lines: list[str]) -> str:
    """The character that splits most of these lines into equally many cells."""

    def agreement(separator: str) -> tuple[int, int]:
        widths, own = [], map(spaced, lines) if separator == " " else lines
        with contextlib.suppress(csv.Error):  # It is named when the whole file is read.
            for row in _filled(csv.reader(own, delimiter=separator, skipinitialspace=True)):
                widths.append(len(row))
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


def _filled(rows: Iterable[Row]) -> Iterator[Row]:
    return filter(any, ([*map(str.strip, row)] for row in rows))


def to_frame(rows: Iterable[Row], text_column: str | None = None) -> pd.DataFrame:
    """The stripped cells of the table in these rows, without its titles and empty rows."""
    rows = _filled(rows)
    if not (first := [*itertools.islice(rows, FIRST_ROWS)]):
        raise InputError("It is empty.")
    used = _commonest([_span(row) for row in first])[1]
    start = next((at for at, row in enumerate(first) if not _is_title(row, used)), 0)
    start += _is_above_header(*first[start : start + 3])
    has_header = not _is_data(first[start], first[start + 1 :])
    header = first[start] if has_header else [""] * len(first[start])
    notes: list[str] = []
    texts = [at for at, name in enumerate(header) if name.casefold() == str(text_column).casefold()]
    rows = itertools.chain(first[start + has_header :], rows)
    body = _data_rows(rows, header, used, notes, texts[0] if texts and text_column else None)
    # Rows that are kept as lists would keep Python's garbage collector busy.
    cells, width = itertools.chain.from_iterable(body), len(header)
    schema, parts = pa.schema((str(i), pa.large_string()) for i in range(width)), []
    while batch := [*itertools.islice(cells, width * (_CELLS_AT_ONCE // width + 1))]:
        parts.append(pa.record_batch([batch[i::width] for i in range(width)], schema))
    every = map(pd.arrays.ArrowStringArray, pa.Table.from_batches(parts, schema).columns)
    columns = {i: pd.Series(c) for i, c in enumerate(every) if header[i] or (c != "").any()}
    # For `rank`: a title may be the header's first row, and the rows' names may be its methods.
    titles = tuple(tuple("".join(row[i : i + 1]) for i in columns) for row in first[:start])
    row_names = ()
    if has_header and columns and not header[at := min(columns)] and _is_index(columns[at]):
        index = columns.pop(at)
        row_names = () if len(index) > 10_000 or index.str.isdecimal().all() else tuple(index)
    if unnamed := [f"column{i + 1}" for i in columns if not header[i]]:
        said = "" if has_header else "The file has no header. "
        notes.append(f"{said}Columns without a name are called {some(unnamed)}.")
    frame = pd.DataFrame(columns).set_axis([header[i] or f"column{i + 1}" for i in columns], axis=1)
    aside = {"titles": titles, "row_names": row_names, "notes": tuple(notes)}
    frame.attrs = {key: value for key, value in aside.items() if value}
    return frame


def _data_rows(
    rows: Iterable[Row], header: Row, used: int, notes: list[str], text: int | None
) -> Iterator[Row]:
    """Each as long as the header, without the footnotes. Joined files repeat their header.

    A whole row that has a value in column number `text` is no footnote.
    """
    width, named = len(header), max((i + 1 for i, name in enumerate(header) if name), default=used)

    def fitted(row: Row) -> Row:
        if len(row) < named or any(row[width:]):
            raise InputError(
                f"The row {','.join(row)[:120]!r} has {len(row)} values, and the header has "
                f"{named if len(row) < named else width}. Give each row every value, and put "
                "quotes around a value that holds the separator."
            )
        return [*row, *[""] * width][:width]

    lone: list[Row] = []  # Lines of one text are footnotes, unless more data follows.
    for row in rows:
        is_lone = used > 2 and row.count("") == len(row) - 1
        is_lone = is_lone and not (text is not None and len(row) == width and row[text])
        if is_lone and not re.fullmatch(NUMBER, "".join(row)):
            lone.append(row)
        elif (row := row if len(row) == width else fitted(row)) != header:
            if lone:
                yield from map(fitted, lone)
                lone = []
            yield row
    notes += [f"The line {''.join(row)[:120]!r} below the table was left out." for row in lone]


def _is_index(column: pd.Series) -> bool:
    """Whether a first column without a name is what pandas or R saves as the rows' names."""
    if column.str.isdecimal().all():
        return column.nunique() > 0.3 * len(column)  # Joined frames repeat their rows' numbers.
    return column.is_unique and not column.str.fullmatch(NUMBER).all()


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
