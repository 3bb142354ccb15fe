"""A table's header, and the columns that say whose result a row holds."""

import re
from typing import NamedTuple

import pandas as pd

from ood_jax.errors import InputError, some
from ood_jax.studies.rank import cells, words
from ood_jax.studies.rank.config import Config
from ood_jax.studies.rank.names import flag, folded, is_among

# The headers that mean each role, as `folded` gives them. An earlier one wins.
_ROLES = {
    "algorithm": "algorithm method algo alg approach learner model system modelname name",
    "task": "task testenv testdomain targetdomain environment env domain target",
    "dataset": "dataset benchmark data corpus",
    "seed": "seed trialseed randomseed trial run fold repeat",
    "selection": "selection modelselection split",
    "metric": "metric measure",
}
_BLANK = re.compile(r"Unnamed: \d+(_level_\d+)?|column\d+|")


class Column(NamedTuple):
    """A header, joined from all the header's rows, and the cells below it."""

    name: str
    cells: list[str]

    @property
    def example(self) -> str:
        return next(iter(cells.filled(self.cells)), "")


class Layout(NamedTuple):
    """The columns that name a row, by role, those that may hold results, and the empty rows."""

    keys: dict[str, Column]
    others: list[Column]
    empty: list[str]


def find_layout(frame: pd.DataFrame, config: Config, seen: set[str]) -> Layout:
    """Without the columns and rows in `config.ignore`. `seen` gets the names that it may mean."""
    columns = _columns(frame)
    seen.update(column.name for column in columns if column.name)
    columns = _without(columns, config.ignore, seen)
    keys = _take_keys(columns, config)
    if "algorithm" not in keys:
        keys, columns = _without_algorithms(keys, columns, config)
        columns = _without(columns, config.ignore, seen)
    # A row without a cell beside its name is a heading among the methods.
    rows = [i for i in range(len(keys["algorithm"].cells)) if any(c.cells[i] for c in columns)]
    empty = sorted({*keys["algorithm"].cells} - {"", *(keys["algorithm"].cells[i] for i in rows)})
    for role in ("algorithm", "dataset", "task", "metric"):
        if role in keys and len(keys) > 1:  # A merged cell is blank below its first row.
            keys[role] = keys[role]._replace(cells=_filled_on(keys[role].cells))
    for role in keys.keys() & {"algorithm", "task", "dataset"}:
        names = {name for name in set(keys[role].cells) if is_among(name, config.ignore)}
        seen.update(names)
        rows = [row for row in rows if keys[role].cells[row] not in names]
    if blank := [row for row in rows if not keys["algorithm"].cells[row]]:
        raise InputError(f"Row {blank[0] + 1} below the header names no algorithm.")

    def cut(column: Column) -> Column:
        return column._replace(cells=[column.cells[row] for row in rows])

    return Layout({role: cut(key) for role, key in keys.items()}, [*map(cut, columns)], empty)


def _without(columns: list[Column], ignore: tuple[str, ...], seen: set[str]) -> list[Column]:
    kept = []
    for column in columns:
        spellings = {column.name, words.plain(column.name), words.heading(column.name).task}
        spellings.add(re.sub(r"\s*[(\[].*", "", column.name))
        found = {name for name in spellings if is_among(name, ignore)}
        seen |= found
        kept += [] if found else [column]
    return kept


def _filled_on(names: list[str]) -> list[str]:
    return pd.Series([name or None for name in names], dtype=object).ffill().fillna("").tolist()


def _role(name: str) -> str | None:
    name = re.sub(r"(name|id|s)$", "", folded(name)) or folded(name)
    return next((role for role, names in _ROLES.items() if name in names.split()), None)


def _columns(frame: pd.DataFrame) -> list[Column]:
    # The reader sets aside a first column without a name, and lines above the header.
    titles, rows = frame.attrs.get("titles", ()), frame.attrs.get("row_names")
    frame = frame.set_axis(list(rows)) if rows and len(rows) == len(frame) else frame
    if any(frame.index.names) or not pd.api.types.is_numeric_dtype(frame.index):
        names = [name or "" for name in frame.index.names]
        frame = frame.reset_index(names=names, allow_duplicates=True)
    body = [cells.texts(frame.iloc[:, i]) for i in range(frame.shape[1])]
    levels = [
        ["" if _BLANK.fullmatch(name) else name for name in map(cells.text, level)]
        for level in map(frame.columns.get_level_values, range(frame.columns.nlevels))
    ]
    if titles and sum(map(bool, titles[-1][1:])) > 1 and len(titles[-1]) >= len(body):
        levels.insert(0, list(titles[-1][-len(body) :]))
    while body and _continues_header(levels, body):
        levels.append([_without_dash(column.pop(0)) for column in body])
    if len(levels) > 1:
        # pandas reads a repeated PACS as PACS.1.
        top = levels[0]
        levels[0] = [n[:-2] if re.search(r"\.\d$", n) and n[:-2] in top else n for n in top]
    spans = [*map(_filled_on, levels[:-1]), levels[-1]]
    columns = []
    for i, column in enumerate(body):
        own = [level[i] for level in levels if level[i]]
        is_key = own and _role(own[-1]) and not cells.parse(next(iter(cells.filled(column)), ""))
        parts = own[-1:] if is_key or (own and _role(own[-1]) == "seed") else [s[i] for s in spans]
        parts = [part for part in parts[:-1] if not _role(part)] + parts[-1:]
        name = " ".join(dict.fromkeys(filter(None, parts if any(parts) else own)))
        columns.append(Column(name if own else "", column))
    return [column for column in columns if column.name or any(column.cells)]


def _without_dash(cell: str) -> str:
    """In a row of units, a dash stands for none."""
    return cell if cell.strip("-\u2013\u2014") else ""


def _continues_header(levels: list[list[str]], body: list[list[str]]) -> bool:
    """Whether the first row names no method, and has words above the columns of numbers."""
    if len(body[0]) < 2:
        return False
    row = [_without_dash(column[0]) for column in body]
    numeric = [any(map(cells.parse, cells.filled(column[1:]))) for column in body]
    above = [cell for cell, is_numeric in zip(row, numeric, strict=True) if is_numeric and cell]
    beside = [cell for cell, is_numeric in zip(row, numeric, strict=True) if not is_numeric]
    if any(map(cells.parse, above)) or not any(row):
        return False
    has_names = any(cell and not _role(cell) and cell not in levels[0] for cell in beside[:1])
    return not has_names and (bool(above) or len(levels) > 1)


def _take_keys(columns: list[Column], config: Config) -> dict[str, Column]:
    """Removes and returns the columns that have a role, by their names or by `roles`."""
    given = {folded(name): role for name, role in config.given_roles.items()}
    keys = {}
    for role, names in _ROLES.items():
        usual = [
            column
            for name in names.split()
            for column in columns
            if folded(column.name) in (name, f"{name}name", f"{name}id", f"{name}s")
            and folded(column.name) not in given
            and _can_be(role, column, config)
        ]
        parts = usual[:1] + [column for column in columns if given.get(folded(column.name)) == role]
        if parts := [part for part in parts if role == "algorithm" or any(part.cells)]:
            joined = [
                " ".join(filter(None, row)) for row in zip(*(p.cells for p in parts), strict=True)
            ]
            keys[role] = Column(" and ".join(part.name for part in parts), joined)
            columns[:] = [column for column in columns if column not in parts]
    return keys


def _can_be(role: str, column: Column, config: Config) -> bool:
    """A task may be named Run or Target, and `seeds` may count them."""
    if is_among(column.name, config.tasks) or (role == "seed" and column.name[-1] in "sS"):
        return False
    is_decimal = [cells.parse(cell) and "." in cell for cell in cells.filled(column.cells)]
    repeats = len(set(column.cells)) < len(column.cells)
    return role == "algorithm" or not any(is_decimal) or (repeats and role != "seed")


def _without_algorithms(
    keys: dict[str, Column], columns: list[Column], config: Config
) -> tuple[dict[str, Column], list[Column]]:
    """The methods are in a column without a name, or are the columns themselves."""
    named = [c for c in columns if c.example and not any(map(cells.parse, cells.filled(c.cells)))]
    numeric = [column for column in columns if column not in named]
    has_baseline = any(folded(column.name) == folded(config.baseline) for column in numeric)
    if not keys and named and not named[0].name and not has_baseline:
        return {"algorithm": named[0]._replace(name="the first column")}, [
            column for column in columns if column is not named[0]
        ]
    tasks = [*keys.values()] if keys else named[:1] * has_baseline
    if len(tasks) == 1 and keys.keys() <= {"task", "dataset"} and (has_baseline or not named):
        rows = zip(tasks[0].cells, *(column.cells for column in numeric), strict=True)
        if len(set(tasks[0].cells)) == len(tasks[0].cells) and len(numeric) > 1:
            methods = Column("the header", [column.name for column in numeric])
            return {"algorithm": methods}, [Column(name, row) for name, *row in rows]
    headers = some([column.name for column in (*keys.values(), *columns)], 12)
    guess = named[0] if named else Column("COLUMN", [])
    raise InputError(
        f"It needs a column named algorithm, and has {headers}. If the methods are in another, "
        f"set {flag('roles', [f'{guess.name}=algorithm'])}"
        + f", which holds {guess.example!r}." * bool(named)
        + "." * (not named)
    )
