"""Mistakes that the user can put right. The launchers print them without a traceback."""

import difflib
import numbers
from collections.abc import Collection

__all__ = ["InputError"]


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
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=1, cutoff=0.5)
    hint = f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
    return InputError(f"Unknown {what} {name!r}.{hint} Choices: {', '.join(choices)}.")


def require_count(name: str, value: object, minimum: int = 1) -> None:
    """Refuses anything but a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
