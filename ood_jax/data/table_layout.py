"""Where the table lies in a text file: its separator, and the line of its header.

DuckDB's sniffer is not asked, since it guesses in silence. It skips every row above one that is
too long, reads a file with one short row as a single column, and splits at decimal commas.
"""

import collections
import contextlib
import csv
import dataclasses
import itertools
import re

from ood_jax.data.table_cells import NUMBER
from ood_jax.errors import InputError

# On a tie the earlier wins, since commas also occur inside numbers.
SEPARATORS = "\t;|,"


@dataclasses.dataclass(frozen=True)
class Layout:
    """What the first lines of a file show.

    Attributes:
        separator: The character between values.
        header: The cells of the header, stripped; "" for a column without a name.
        start: How many lines come before the first row of data.
        width: The most cells in a row.
    """

    separator: str
    header: list[str]
    start: int
    width: int


def find_layout(lines: list[str]) -> Layout:
    """The layout of a file that begins with these lines."""
    parsed = {separator: _rows(lines, separator) for separator in SEPARATORS}
    scores = {separator: _agreement(rows) for separator, rows in parsed.items()}
    separator = max(scores, key=scores.__getitem__) if max(scores.values()) > (0, 0) else ","
    rows = parsed[separator]
    if not rows:
        raise InputError("It is empty.")
    used = _commonest([_span(cells) for cells in rows.values()])[1]
    start = next((line for line, cells in rows.items() if not _is_title(cells, used)), min(rows))
    body = [cells for line, cells in rows.items() if line > start]
    if _is_data(rows[start], body):
        raise InputError(
            f"It has no header: line {start} holds values ({', '.join(rows[start][:5])}). Add a "
            "first line that names the columns."
        )
    return Layout(separator, rows[start], start, max(map(len, [rows[start], *body])))


def _rows(lines: list[str], separator: str) -> dict[int, list[str]]:
    """The rows that are not empty, by the number of their last line."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = {}
    # What is wrong with a row is said when the whole file is read.
    with contextlib.suppress(csv.Error):
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows[reader.line_num] = cells
    return rows


def _agreement(rows: dict[int, list[str]]) -> tuple[int, int]:
    """How many rows split into the usual number of cells, and that number."""
    count, width = _commonest([len(cells) for cells in rows.values()])
    return (count, width) if width > 1 else (0, 0)


def _commonest(values: list[int]) -> tuple[int, int]:
    return max(((n, value) for value, n in collections.Counter(values).items()), default=(0, 0))


def _span(cells: list[str]) -> int:
    filled = [i for i, cell in enumerate(cells) if cell]
    return filled[-1] - filled[0] + 1


def _is_title(cells: list[str], used: int) -> bool:
    if used == 2 and len(cells) == 2 and not cells[0]:
        return False  # The header of a saved index and one column.
    filled = sum(map(bool, cells))
    return 2 * filled <= used or (cells[0].startswith("#") and filled < used)


def _is_data(header: list[str], body: list[list[str]]) -> bool:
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
