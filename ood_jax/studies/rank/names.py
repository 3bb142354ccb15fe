"""Names of algorithms and tasks, as different sources spell them."""

import re
import shlex
from collections.abc import Collection, Iterable

from ood_jax.errors import unknown

# Between digits a separator counts: 1-2 is not 12.
_SEPARATOR = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W_])|(?<=\d)[\s_-]+(?=[^\W\d_])")


def folded(name: str) -> str:
    """What is left of a name without its letter case and the separators between its words.

    >>> folded("Group DRO"), folded("group_dro"), folded("-90%")
    ('groupdro', 'groupdro', '-90%')
    """
    return _SEPARATOR.sub("", str(name).strip().casefold())


def find(name: str, choices: Collection[str], what: str) -> str:
    """The choice that is spelt like `name`."""
    for choice in choices:
        if folded(choice) == folded(name):
            return choice
    raise unknown(name, choices, what)


def is_among(name: str, names: Collection[str]) -> bool:
    """Whether one of `names` is spelt like `name`."""
    return folded(name) in map(folded, names)


def flag(field: str, names: Iterable[str]) -> str:
    """The flag that sets a field to these names, quoted so that it can be pasted into a shell.

    >>> flag("ignore", ["Params (M)"])
    "--config.ignore='Params (M)'"
    """
    items = (f'"{name}"' if "," in name else name for name in dict.fromkeys(names))
    return f"--config.{field}={shlex.quote(','.join(items))}"
