"""Columns that each say which rows are in one group. A row may be in several groups, or in none."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ood_jax.data.names import name_of, tidy_text
from ood_jax.errors import InputError, some

THRESHOLD = 0.5  # That of WILDS, for the share of a row's annotators who name the group.
_ANSWERS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def by_name(given: Any) -> dict[str, Any]:
    """The columns of a dict, of a DataFrame, or of an array [N, M], which numbers them."""
    if hasattr(given, "columns") or isinstance(given, Mapping):
        pairs = list(given.items())
    elif np.ndim(given) == 2:
        pairs = list(enumerate(np.asanyarray(given).T))
    else:
        pairs = []
    columns = {tidy_text(name_of(name)): column for name, column in pairs}
    if not columns or len(columns) < len(pairs):
        raise InputError(
            "overlapping_groups must be a DataFrame, a dict or an array [rows, groups], with one "
            "column for each group, and no name twice."
        )
    return columns


def read_memberships(columns: Mapping[str, Any], rows: int, notes: list[str]) -> np.ndarray:
    """Whether each row is in each of M columns' groups, bool [rows, M]."""
    shares = {name: shares_of(name, column, rows) for name, column in columns.items()}
    members = np.stack([share >= THRESHOLD for share in shares.values()], axis=1)
    if not members.any():
        raise InputError(f"No row is in any of the overlapping groups {some(shares)}.")
    if partial := [name for name, share in shares.items() if (share % 1).any()]:
        notes.append(f"A share of {THRESHOLD} or more puts a row in the group: {some(partial)}.")
    if empty := [name for name, share in shares.items() if share.max() < THRESHOLD]:
        notes.append(f"These overlapping groups have no row: {some(empty)}.")
    return members


def shares_of(name: str, column: Any, rows: int) -> np.ndarray:
    """Numbers from 0 to 1, [rows], from such numbers or from answers."""
    import pandas as pd

    if np.shape(column) != (rows,):
        raise InputError(f"Column {name!r} must have shape ({rows},), not {np.shape(column)}.")
    codes, values = pd.factorize(pd.Series(column), use_na_sentinel=False)
    shares = np.array([*map(_share, values)], float)[codes]
    if (is_odd := ~((shares >= 0) & (shares <= 1))).any():
        value = values[codes[is_odd.argmax()]]
        held = "an empty cell" if pd.isna(value) is True or value == "" else repr(name_of(value))
        raise InputError(
            f"Column {name!r} holds {held}, and must hold 0 and 1, true and false, yes and no, or "
            f"shares from 0 to 1. {is_odd.sum():,} of its {rows:,} rows do not."
        )
    return shares


def _share(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return _ANSWERS.get(name_of(value).strip().casefold(), np.nan)
