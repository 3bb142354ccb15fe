"""Settings as their fields' types, from the command line's text or a config file's values."""

import csv
import math
import numbers
import re
import typing
from collections.abc import Iterable
from typing import Any

from ood_jax.errors import InputError

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_GROUPED_DIGITS = re.compile(r"\d{1,3}(,\d{3})+")
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def convert(field: str, value: Any, kind: Any) -> Any:
    """The value as its field's type, from text or from what a config file set."""
    if kind is Any:
        return value
    inner = typing.get_args(kind)
    if isinstance(value, str) and _GROUPED_DIGITS.fullmatch(value) and int in (kind, *inner):
        listed = f", or [{value}] for a list" if typing.get_origin(kind) is tuple else ""
        raise InputError(f"{field}={value} is ambiguous. Write it without separators{listed}.")
    if typing.get_origin(kind) is tuple:
        if isinstance(value, str):
            value = _items(value, are_numbers=inner[0] in (int, float))
        items = value if isinstance(value, Iterable) else [value]
        return tuple(convert(field, item, inner[0]) for item in items)
    if type(None) in inner:
        is_unset = value is None or str(value).strip().casefold() in ("", "none", "auto")
        return None if is_unset else convert(field, value, inner[0])
    try:
        return _convert_scalar(value, kind)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{field} must be {_KINDS[kind]}, not {value!r}.") from None


def _items(text: str, are_numbers: bool) -> list[str]:
    """The items of a list. A name may hold spaces, and in double quotes also commas."""
    text = text.strip()
    text = text[1:-1] if text[:1] + text[-1:] in ("()", "[]") else text
    if are_numbers:
        return text.replace(",", " ").split()
    items = (item.strip() for item in next(csv.reader([text], skipinitialspace=True), []))
    return [item[1:-1] if item[0] == item[-1] == "'" else item for item in items if item]


def _convert_scalar(value: Any, kind: type) -> Any:
    if kind is bool:
        return _TRUTH[str(value).strip().casefold()]
    if kind is str:
        return str(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real | str):
        raise TypeError(value)
    number = float(value)  # So that 1e4 and 10_000 are whole numbers too.
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise ValueError(value)
    return kind(number)
