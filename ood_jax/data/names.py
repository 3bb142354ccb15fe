"""From a column of labels, environments or splits to whole numbers and their names."""

from typing import Any

import numpy as np

from ood_jax.errors import InputError

SPLITS = {"0": 0, "train": 0, "training": 0, "2": 2, "test": 2, "testing": 2}
SPLITS |= dict.fromkeys(["1", "val", "valid", "validation", "dev"], 1)


def name_values(values: Any, what: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each value's position among the distinct ones, int32 [N], and their names in sorted order.

    >>> codes, names = name_values(np.array([10.0, 2.0, 10.0]), "label")
    >>> codes.tolist(), names
    ([1, 0, 1], ('2', '10'))
    """
    import pandas as pd  # Generated data need not wait for pandas.

    codes, distinct = pd.factorize(values, sort=True)
    if (missing := codes < 0).any():
        raise InputError(f"The {what} is missing in row {missing.argmax()}, counting from 0.")
    names = tuple(map(_name, distinct))
    spellings: dict[str, str] = {}
    for name in names:
        if (other := spellings.setdefault(name.strip().casefold(), name)) is not name:
            raise InputError(
                f"The {what}s {other!r} and {name!r} differ only in letter case or spaces. Spell "
                "them alike if they are the same, or rename one."
            )
    return codes.astype(np.int32), names


def name_splits(values: Any) -> np.ndarray:
    """0 for training, 1 for validation and 2 for test, int8 [N], from those numbers or words."""
    codes, names = name_values(values, "split")
    for name in names:
        if name.strip().casefold() not in SPLITS:
            raise InputError(f"Unknown split {name!r}. Use train, validation, test, or 0, 1, 2.")
    return np.array([SPLITS[name.strip().casefold()] for name in names], np.int8)[codes]


def _name(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode()
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if is_whole else value)
