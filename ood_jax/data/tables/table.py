"""A table's parsed columns, with what the user has said about them."""

from __future__ import annotations

import concurrent.futures
import dataclasses
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ood_jax.data.tables.cells import SAVED_INDEX, Cells, find_column, listed, named_columns
from ood_jax.data.tables.dates import DATE_ORDERS
from ood_jax.errors import InputError, choose

if TYPE_CHECKING:
    import pandas as pd

_THREADS = 2  # Arrow lets other threads run. More would hold more columns in memory at once.
_CHOICES = {
    "decimal": ("point", "comma"),
    "date_order": DATE_ORDERS,
    "summary_rows": ("drop", "keep"),
}


@dataclasses.dataclass(frozen=True)
class Reading:
    """How a table's values are to be read. `table_dataset` describes the fields."""

    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    missing: Sequence[str] = ()
    decimal: str | None = None
    date_order: str | None = None
    summary_rows: str | None = None

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            choices = _CHOICES.get(name)
            vars(self)[name] = given and choose(given, choices, name) if choices else listed(given)


class Table:
    """Parses each column once.

    Attributes:
        cells: By the column's name.
        roles: The columns that were given for each role, such as "label" or "ignored".
        features: The columns that have no role, or only that of "group".
        positions: Where the rows that are left lie in the frame.
        reading: The user's settings, and the order of dates once a column has shown it.
    """

    def __init__(self, frame: pd.DataFrame, reading: Reading, **roles: Any) -> None:
        given = {"categorical": reading.categorical, "numeric": reading.numeric, **roles}
        named = named_columns(frame, (name for names in given.values() for name in listed(names)))
        self.roles = {
            role: [*dict.fromkeys(find_column(n, named, f"{role} column") for n in listed(names))]
            for role, names in given.items()
        }
        kinds = dict.fromkeys(self.roles.pop("categorical"), "category")
        for name in self.roles.pop("numeric"):
            if kinds.setdefault(name, "number") != "number":
                raise InputError(f"{name!r} is in both categorical and numeric.")
        marks: dict[str, list[str]] = {name: [] for name in named}
        for owner, _, word in (given.rpartition("=") for given in reading.missing):
            for name in [find_column(owner, named, "column in missing")] if owner else named:
                marks[name].append(word)
        with concurrent.futures.ThreadPoolExecutor(_THREADS) as pool:
            parsed = pool.map(lambda n: Cells.of(n, named[n], kinds.get(n, ""), marks[n]), named)
            self.cells = dict(zip(named, parsed, strict=True))
        taken = {name for role, names in self.roles.items() if role != "group" for name in names}
        self.features = [n for n in named if n not in taken and not re.fullmatch(SAVED_INDEX, n)]
        self.reading, self.attrs = reading, frame.attrs
        self.positions, self.notes = np.arange(len(frame)), list(frame.attrs.get("notes", ()))

    def keep(self, rows: np.ndarray) -> None:
        """Leaves out the rows where rows[N] is false."""
        if not rows.all():
            self.positions = self.positions[rows]
            for name, cells in self.cells.items():
                self.cells[name] = dataclasses.replace(cells, codes=cells.codes[rows])
