"""Mistakes that the user can put right. The launchers print them without a traceback."""

import difflib
import numbers
from collections.abc import Iterable

__all__ = ["InputError"]


class InputError(ValueError):
    """A setting, name, file or folder that cannot be used. The message names the cause."""


def choose(name: object, choices: Iterable[str], what: str) -> str:
    """Returns the choice that equals `name` but for letter case, or says which is nearest."""
    by_folded = {choice.casefold(): choice for choice in choices}
    folded = str(name).strip().casefold()
    if folded in by_folded:
        return by_folded[folded]
    nearest = difflib.get_close_matches(folded, by_folded, n=1, cutoff=0.4)
    hint = f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
    raise InputError(f"Unknown {what} {name!r}.{hint} Choices: {', '.join(by_folded.values())}.")


def require_count(name: str, value: object, minimum: int = 1) -> None:
    """Refuses anything but a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
