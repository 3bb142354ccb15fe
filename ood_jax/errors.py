"""Mistakes that the user can put right. The launchers print them without a traceback."""

import difflib
import math
import numbers
import operator
from collections.abc import Collection, Iterable
from typing import SupportsFloat

__all__ = ["InputError"]

# Learners use DomainBed's name and configs optax's, and the two are spelt too differently to match.
_SYNONYMS = {"lr": "learning_rate", "learning_rate": "lr"}


class InputError(ValueError):
    """A setting, name, file or folder that cannot be used. The message names the cause."""


def choose(name: object, choices: Collection[str], what: str) -> str:
    """Returns the choice that equals `name` but for letter case, or says which is nearest."""
    if isinstance(name, str) and name in choices:
        return name
    for choice in choices:
        if choice.casefold() == str(name).strip().casefold():
            return choice
    raise unknown(name, choices, what)


def unknown(name: object, choices: Collection[str], what: str) -> InputError:
    """The error for a name that is not among the choices."""
    by_folded = {choice.casefold(): choice for choice in choices}
    folded = str(name).casefold()
    wanted = _SYNONYMS[folded] if _SYNONYMS.get(folded) in by_folded else folded
    # Among short names, irm is as near to xrm as a typing error would be, and means irm_v1.
    nearest = [choice for choice in by_folded if choice.startswith(f"{wanted}_")]
    if wanted in by_folded or not nearest:
        nearest = difflib.get_close_matches(wanted, by_folded, n=1, cutoff=0.5)
    hint = f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
    return InputError(f"Unknown {what} {name!r}.{hint} Choices: {', '.join(choices)}.")


def some(names: Iterable[str], shown: int = 5) -> str:
    """For a message: the first few names, and how many more there are."""
    names = list(names)
    rest = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest


def known_number(value: object) -> float | None:
    """A Python number, NumPy scalar or concrete 0-d array as a float. None for a traced value.

    For guards in `__post_init__`, which JAX also calls with tracers, stacks and placeholders.

    >>> known_number(3), known_number(object())
    (3.0, None)
    """
    if not isinstance(value, SupportsFloat) or getattr(value, "shape", ()) != ():
        return None
    try:
        return float(value)
    except TypeError:  # JAX's ConcretizationTypeError.
        return None


def require_count(name: str, value: object, minimum: int = 1, maximum: int | None = None) -> None:
    """Refuses anything but a whole number from `minimum` to `maximum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    if maximum is not None and int(value) > maximum:
        raise InputError(f"{name} must be at most {maximum:,}, not {int(value):,}.")


def require_number(
    name: str,
    value: object,
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
) -> None:
    """Refuses anything but a finite number within the bounds that are given.

    >>> require_number("dropout", 1.0, at_least=0, below=1)
    Traceback (most recent call last):
    ood_jax.errors.InputError: dropout must be at least 0 and below 1, not 1.0.
    """
    if not isinstance(value, SupportsFloat) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    bounds = [
        ("above", operator.gt, above),
        ("at least", operator.ge, at_least),
        ("below", operator.lt, below),
        ("at most", operator.le, at_most),
    ]
    given = [(words, holds, bound) for words, holds, bound in bounds if bound is not None]
    if not all(holds(float(value), bound) for _, holds, bound in given):
        wanted = " and ".join(f"{words} {bound:g}" for words, _, bound in given)
        raise InputError(f"{name} must be {wanted}, not {value}.")
