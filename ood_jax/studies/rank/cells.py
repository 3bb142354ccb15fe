"""The number in a cell of a table of results."""

import math
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from ood_jax.errors import InputError

_NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_CELL = re.compile(rf"({_NUMBER})(%?)(?:(?:\(?(?:±|\+/?-|\\pm)|\()({_NUMBER})(%?)\)?)?(%?)")
_DECORATION = re.compile(r"[\s*†‡${}]|\\(?=%)|\\(?:textbf|mathbf|underline)|^'")
# As in 85.5 (+1.2), which is a gain and no error bar.
_GAIN = re.compile(r"(?<=[\d%])(?:\([+↑↓-][\d.]+%?\)|[↑↓][\d.]*)$")
_NO_RESULT = {"", "?", "na", "n/a", "nan", "null", "#n/a", "<na>", "none", "missing", "x", "."}
_NO_RESULT |= {"-", "--", "\u2013", "\u2014"}


class Number(NamedTuple):
    """A value, its error bar or NaN, whether it has a % sign, and the worth of its last digit."""

    value: float
    error: float = math.nan
    is_percent: bool = False
    step: float = 0.0


def text(cell: object) -> str:
    """A cell as text, without the mark that keeps one from being a formula."""
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return ""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return re.sub(r"^'(?=[=@+-])", "", " ".join(str(cell).split()))


def texts(column: pd.Series) -> list[str]:
    """A column's cells as text."""
    return [*map(text, column.to_numpy() if column.dtype.kind == "f" else column)]


def parse(cell: str) -> Number | None:
    """A cell's number, which is NaN if the cell marks a missing one. None for other text."""
    if cell.casefold() in _NO_RESULT:
        return Number(math.nan)
    plain = _GAIN.sub("", _DECORATION.sub("", cell).replace("\u2212", "-").replace(",", "."))
    found = _CELL.fullmatch(plain)
    if not found or re.search(r"[\d.,]\s+[\d.]", cell) or not math.isfinite(float(found[1])):
        return None
    digits, _, exponent = found[1].casefold().partition("e")
    step = float(f"1e{int(exponent or 0) - len(digits.partition('.')[2])}")
    is_percent = bool(found[2] or found[4] or found[5])
    return Number(float(found[1]), abs(float(found[3] or "nan")), is_percent, step)


def values(cells: list[str]) -> np.ndarray:
    """The cells' values [N], with NaN wherever there is none."""
    return np.array([(parse(cell) or Number(math.nan)).value for cell in cells])


def filled(cells: list[str]) -> list[str]:
    """The cells that do not mark a missing result."""
    return [cell for cell in cells if cell.casefold() not in _NO_RESULT]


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
        raise InputError(
            f"The comma in {cell!r}, for {where}, is ambiguous. {fix or 'Use a decimal point.'}"
        )
    if (found := parse(cell.replace(",", "") if comma == "thousands" else cell)) is None:
        raise InputError(
            f"{cell!r}, for {where}, is no number such as 72.6 or 72.6 ± 0.3. {fix}".strip()
        )
    return found
