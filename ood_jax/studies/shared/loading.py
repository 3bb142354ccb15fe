"""A user's own code, named on the command line."""

import dataclasses
import importlib
import inspect
import pathlib
import runpy
import traceback
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from ood_jax.algorithms import Learner
from ood_jax.errors import InputError, choose, unknown
from ood_jax.pytree import fields_of
from ood_jax.sweep import program_cache

Result = TypeVar("Result")


def run_file(path: pathlib.Path, use: Callable[[dict[str, Any]], Result]) -> Result:
    """`use` of the names that a Python file defines. A failure of either names its line."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    program_cache.turn_off()
    try:
        return use(runpy.run_path(str(path)))
    except InputError:
        raise
    except Exception as error:  # The file is the user's program, and may fail in any way.
        frames = traceback.extract_tb(error.__traceback__)
        place = "".join([f" at line {f.lineno}" for f in frames if f.filename == str(path)][-1:])
        raise InputError(f"{path} failed{place}: {type(error).__name__}: {error}") from error


def named_object(reference: str) -> Any:
    """What FILE.py:NAME or MODULE:NAME stands for."""
    place, _, name = reference.rpartition(":")
    if place.casefold().endswith(".py"):
        names = run_file(pathlib.Path(place).expanduser(), dict)
    else:
        program_cache.turn_off()
        try:
            names = vars(importlib.import_module(place))
        except (ImportError, TypeError, ValueError) as error:
            raise InputError(f"Cannot import {place!r} for {reference}: {error}.") from error
    public = [n for n, value in names.items() if not (n.startswith("_") or inspect.ismodule(value))]
    return names[choose(name, public, f"name in {place}:")]


def learner_class(given: Any) -> type[Learner]:
    """A user's algorithm, from its class, FILE.py:CLASS or MODULE:CLASS."""
    kind = named_object(given) if isinstance(given, str) else given
    if not (isinstance(kind, type) and issubclass(kind, Learner)):
        raise InputError(f"An algorithm must be a name or a Learner class, not {kind!r:.80}.")
    if missing := sorted(kind.__abstractmethods__):
        raise InputError(f"{kind.__name__} must define {' and '.join(missing)}.")
    fields = [field.name for field in fields_of(kind)]
    for name in (*kind.search_space, *kind.schedule):
        if name in fields:
            continue
        if hasattr(kind, name):
            raise InputError(f"Give {kind.__name__}'s {name} a type, as in `{name}: float = 1.0`.")
        raise unknown(name, fields, f"field in {kind.__name__}'s search_space or schedule:")
    return kind


def require_defaults(kind: type[Learner], given: Collection[str]) -> None:
    """Refuses a user's algorithm with a field that neither it nor the study fills."""
    for field in dataclasses.fields(kind):
        has_default = (field.default, field.default_factory) != (dataclasses.MISSING,) * 2
        if not has_default and field.name not in ("model", "loss", *given):
            raise InputError(f"Give {kind.__name__}'s field {field.name} a default.")
