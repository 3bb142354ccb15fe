"""A config's `calibration`, as a coefficient for each group."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ood_jax.errors import InputError, choose
from ood_jax.studies.shared.values import convert

RULES = ("cross_fitted", "alone", "none")


def rule_of(given: Any) -> str | None:
    """Which of `RULES` a config's `calibration` names; None for the user's own coefficients."""
    if given is None or (isinstance(given, str) and not re.search(r"[=\d]", given)):
        return choose(given, RULES, "calibration")
    return None


def own_coefficients(given: Any, groups: Sequence[str], every: Sequence[str]) -> np.ndarray:
    """The user's coefficients [K], which are zero under a rule.

    `every` also has the groups that are too small to fit, whose coefficients may be left out.
    """
    if rule_of(given):
        return np.zeros(len(groups))
    if isinstance(given, str) and "=" in given:
        # A group's name may hold "=", and never a comma.
        pairs = (item.rpartition("=")[::2] for item in given.split(",") if item.strip())
        given = _in_order(pairs, groups, every)
    elif isinstance(given, str):
        given = convert("calibration", given, tuple[str, ...])
    elif hasattr(given, "items"):
        given = _in_order(given.items(), groups, every)
    values = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(values, list | tuple) and len(values) == len(every):
        values = [value for group, value in zip(every, values, strict=True) if group in groups]
    if not isinstance(values, list | tuple) or len(values) != len(groups):
        raise InputError(
            f"calibration needs a coefficient for each of the {len(groups):,} groups, as in "
            f"{groups[0]}=0.25."
        )
    numbers = np.array([convert("A calibration coefficient", value, float) for value in values])
    if np.abs(numbers).max() > 1e30:
        raise InputError("A calibration coefficient must lie between -1e30 and 1e30.")
    return numbers


def _in_order(
    pairs: Iterable[tuple[Any, Any]], groups: Sequence[str], every: Sequence[str]
) -> list[Any]:
    values = {}
    for key, value in pairs:
        name = "/".join(map(str, key)) if isinstance(key, tuple) else str(key).strip()
        if (group := choose(name, every, "group in calibration")) in values:
            raise InputError(f"calibration names the group {group!r} twice.")
        values[group] = value
    if lacking := [group for group in groups if group not in values]:
        raise InputError(f"calibration has no coefficient for the group {lacking[0]!r}.")
    return [values[group] for group in groups]
