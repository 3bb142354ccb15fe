"""A table's cells, its header, and the columns that say whose result a row holds."""

import dataclasses
import itertools
import math
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from ood_jax.data.names import name_of
from ood_jax.data.tables.values import NUMBER
from ood_jax.errors import InputError, some
from ood_jax.studies.rank.config import Config
from ood_jax.studies.rank.data.words import flag, folded, heading, is_among, plain

# The headers that mean each role, as `folded` gives them. An earlier one wins.
_ROLES = {
    "algorithm": "algorithm method algo alg approach learner model system modelname name",
    "task": "task testenv testdomain targetdomain environment env domain target",
    "dataset": "dataset benchmark data corpus",
    "seed": "seed trialseed randomseed trial run fold repeat",
    "selection": "selection modelselection split",
    "metric": "metric measure",
}
_BLANK = re.compile(r"^(?:Unnamed: \d+(_level_\d+)?|column\d+)$")
_DASHES = re.compile(r"^[-\u2013\u2014]+$")  # In a row of units, they stand for none.
_NO_RESULT = re.compile(r"(?i)|[?x.\u2013\u2014]|--?|#?n/a|nan?|<na>|null|none|missing")
_CELL = re.compile(rf"({NUMBER})(%?)(?:(?:\(?(?:±|\+/?-|\\pm)|\()({NUMBER})(%?)\)?)?(%?)")
_DECORATION = re.compile(r"[\s*†‡${}]|\\(?=%)|\\(?:textbf|mathbf|underline)|^'")
_GAIN = re.compile(r"(?<=[\d%])(?:\([+↑↓-][\d.]+%?\)|[↑↓][\d.]*)$")  # 85.5 (+1.2) has no error bar.


class Number(NamedTuple):
    """A value, its error bar or NaN, whether it has a % sign, and the worth of its last digit."""

    value: float = math.nan
    error: float = math.nan
    is_percent: bool = False
    step: float = 0.0


def text(cell: object) -> str:
    """A cell as text, without the mark that keeps one from being a formula."""
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return ""
    return re.sub(r"^'(?=[=@+-])", "", " ".join(name_of(cell).split()))


def texts(column: pd.Series) -> list[str]:
    """A column's cells as text."""
    return [*map(text, column.to_numpy() if column.dtype.kind == "f" else column)]


def parse(cell: str) -> Number | None:
    """A cell's number, which is NaN if the cell marks a missing one. None for other text."""
    if _NO_RESULT.fullmatch(cell):
        return Number()
    bare = _GAIN.sub("", _DECORATION.sub("", cell).replace("\u2212", "-").replace(",", "."))
    found = _CELL.fullmatch(bare)
    if not found or re.search(r"[\d.,]\s+[\d.]", cell) or not math.isfinite(float(found[1])):
        return None
    digits, _, exponent = found[1].casefold().partition("e")
    step = float(f"1e{int(exponent or 0) - len(digits.partition('.')[2])}")
    return Number(float(found[1]), abs(float(found[3] or "nan")), "%" in bare, step)


def comma_role(cells: list[str]) -> str | None:
    """What the comma in 72,601 is, if other cells show it: `decimal` or `thousands`."""
    if any(re.search(r"(?<![\d.,])0,\d|\d,(\d{1,2}|\d{4,})(?![\d,])", cell) for cell in cells):
        return "decimal"
    return "thousands" if any(re.search(r"\d,\d{3}[.,]\d", cell) for cell in cells) else None


def number(cell: str, where: str, comma: str | None = None, fix: str = "") -> Number:
    """A cell's number. Other text is refused, with `fix` as the advice.

    >>> number("72,6 ± 0,3 %", "ERM on PACS")
    Number(value=72.6, error=0.3, is_percent=True, step=0.1)
    """
    if comma is None and re.match(r"\W*[1-9]\d{0,2},\d{3}(?!\d)", cell):
        fix = fix or "Use a decimal point."
        raise InputError(f"The comma in {cell!r}, for {where}, is ambiguous. {fix}")
    if found := parse(cell.replace(",", "") if comma == "thousands" else cell):
        return found
    raise InputError(
        f"{cell!r}, for {where}, is no number such as 72.6 or 72.6 ± 0.3. {fix}".strip()
    )


@dataclasses.dataclass(eq=False)
class Column:
    """A header, joined from all the header's rows, and the cells below it.

    One of results also gets its task, its metric and the column of its error bars. It `is_chosen`
    if the config's `tasks` names it.
    """

    name: str
    cells: list[str]
    task: str = ""
    metric: str = ""
    bars: "Column | None" = None
    is_chosen: bool = False

    @property
    def filled(self) -> list[str]:
        """The cells that do not mark a missing result."""
        return [cell for cell in self.cells if not _NO_RESULT.fullmatch(cell)]

    @property
    def example(self) -> str:
        return next(iter(self.filled), "")

    @property
    def numbers(self) -> np.ndarray:
        """The values of the cells that have one."""
        return np.array([found.value for found in map(parse, self.filled) if found])


class Layout:
    """A table without the columns and rows in `config.ignore`.

    Attributes:
        keys: The columns that name a row, by role.
        others: Those that may hold results.
        left_out: Why a column or a row is not used, by its name.
        seen: The names that `ignore` and `roles` may mean.
    """

    def __init__(self, frame: pd.DataFrame, config: Config) -> None:
        self.config, self.others = config, _columns(frame)
        self.seen = {column.name for column in self.others}
        self.keys: dict[str, Column] = {}
        self._drop_ignored()
        for role in _ROLES:
            self._take_key(role)
        if "algorithm" not in self.keys:
            self._find_algorithms()
            self._drop_ignored()
        # A row without a cell beside its name is a heading among the methods.
        methods = self.keys["algorithm"].cells
        rows = [row for row in range(len(methods)) if any(c.cells[row] for c in self.others)]
        empty = sorted({*methods} - {"", *(methods[row] for row in rows)})
        self.left_out = dict.fromkeys(empty, "a row without results")
        for role, key in self.keys.items():
            if role not in ("seed", "selection") and len(self.keys) > 1:
                key.cells = _filled_on(key.cells)
            if role in ("algorithm", "task", "dataset"):
                ignored = {name for name in {*key.cells} if is_among(name, config.ignore)}
                rows = [row for row in rows if key.cells[row] not in ignored]
                self.seen |= ignored
        if blank := [row for row in rows if not self.keys["algorithm"].cells[row]]:
            raise InputError(f"Row {blank[0] + 1} below the header names no algorithm.")
        if not rows:
            raise InputError("It has no row of results.")
        for column in (*self.keys.values(), *self.others):
            column.cells = [column.cells[row] for row in rows]

    def _drop_ignored(self) -> None:
        for column in [*self.others]:
            name = column.name
            spellings = {name, plain(name), heading(name).task, re.sub(r"\s*[(\[].*", "", name)}
            if found := {one for one in spellings if is_among(one, self.config.ignore)}:
                self.seen |= found
                self.others.remove(column)

    def _take_key(self, role: str) -> None:
        """Joins the columns that have this role, by their names or by `roles`."""
        given = {folded(name): own for name, own in self.config.given_roles.items()}
        usual = [
            column
            for name in _ROLES[role].split()
            for column in self.others
            if folded(column.name) in {name, f"{name}name", f"{name}id", f"{name}s"} - given.keys()
            and _can_be(role, column, self.config)
        ]
        parts = usual[:1] + [one for one in self.others if given.get(folded(one.name)) == role]
        if parts := [part for part in parts if role == "algorithm" or any(part.cells)]:
            rows = zip(*(part.cells for part in parts), strict=True)
            joined = [" ".join(filter(None, row)) for row in rows]
            self.keys[role] = Column(" and ".join(part.name for part in parts), joined)
            self.others = [column for column in self.others if column not in parts]

    def _find_algorithms(self) -> None:
        """The methods are in a column without a name, or are the columns themselves."""
        named = [column for column in self.others if column.filled and not column.numbers.size]
        numeric = [column for column in self.others if column not in named]
        has_baseline = is_among(self.config.baseline, [column.name for column in numeric])
        if not self.keys and named and not named[0].name and not has_baseline:
            self.keys = {"algorithm": Column("the first column", named[0].cells)}
            self.others.remove(named[0])
            return
        tasks = [*self.keys.values()] or (named[:1] if has_baseline else [])
        names_tasks = len(tasks) == 1 and self.keys.keys() <= {"task", "dataset"}
        is_unique = names_tasks and len({*tasks[0].cells}) == len(tasks[0].cells)
        if is_unique and (has_baseline or not named) and len(numeric) > 1:
            rows = zip(tasks[0].cells, *(column.cells for column in numeric), strict=True)
            self.keys = {"algorithm": Column("the header", [column.name for column in numeric])}
            self.others = [Column(name, row) for name, *row in rows]
            return
        headers = some([column.name for column in (*self.keys.values(), *self.others)], 12)
        fix = flag("roles", [f"{named[0].name if named else 'COLUMN'}=algorithm"])
        raise InputError(
            f"It needs a column named algorithm, and has {headers}. If the methods are in another, "
            + (f"set {fix}, which holds {named[0].example!r}." if named else f"set {fix}.")
        )


def _can_be(role: str, column: Column, config: Config) -> bool:
    """A task may be named Run or Target, and `seeds` may count them."""
    if is_among(column.name, config.tasks) or (role == "seed" and column.name[-1] in "sS"):
        return False
    is_decimal = any(parse(cell) and "." in cell for cell in column.filled)
    repeats = len(set(column.cells)) < len(column.cells)
    return role == "algorithm" or not is_decimal or (repeats and role != "seed")


def _filled_on(names: list[str]) -> list[str]:
    """A merged cell is blank after its first row or column."""
    return [*itertools.accumulate(names, lambda last, name: name or last, initial="")][1:]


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
    body = [Column("", texts(column)) for _, column in frame.items()]
    headers = map(frame.columns.get_level_values, range(frame.columns.nlevels))
    levels = [[_BLANK.sub("", text(name)) for name in level] for level in headers]
    if titles and sum(map(bool, titles[-1][1:])) > 1 and len(titles[-1]) >= len(body):
        levels.insert(0, list(titles[-1][-len(body) :]))
    while len(frame) and body and _continues_header(levels, body):
        levels.append([_DASHES.sub("", column.cells.pop(0)) for column in body])
    # pandas reads a repeated PACS or std as PACS.1 or std.1, but CIFAR-10.1 is a task.
    for at, name in enumerate(top := levels[0]):
        first = re.sub(r"\.\d+$", "", name)
        top[at] = first if first in top and (levels[1:] or heading(first).is_bar) else name
    spans = [*map(_filled_on, levels[:-1]), levels[-1]]
    for at, column in enumerate(body):
        if own := [level[at] for level in levels if level[at]]:
            is_key = _role(own[-1]) == "seed" or (_role(own[-1]) and not parse(column.example))
            *above, last = own[-1:] if is_key else [span[at] for span in spans]
            parts = [*(part for part in above if part and not _role(part)), last]
            column.name = " ".join(dict.fromkeys(filter(None, parts if any(parts) else own)))
    return [column for column in body if column.name or any(column.cells)]


def _continues_header(levels: list[list[str]], body: list[Column]) -> bool:
    """Whether the first row names no method, and has words above the columns of numbers."""
    above: list[str] = []
    beside: list[str] = []
    for first, *rest in (column.cells for column in body):
        (above if Column("", rest).numbers.size else beside).append(_DASHES.sub("", first))
    if len(body[0].cells) < 2 or any(map(parse, filter(None, above))) or not any(above + beside):
        return False
    has_names = any(cell and not _role(cell) and cell not in levels[0] for cell in beside[:1])
    return not has_names and (any(above) or len(levels) > 1)
