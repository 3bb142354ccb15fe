"""A user's own code, named on the command line."""

import contextlib
import importlib
import inspect
import pathlib
import traceback
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ood_jax.errors import InputError, choose
from ood_jax.studies.shared.neighbours import run_beside_neighbours
from ood_jax.sweep import program_cache

Result = TypeVar("Result")


def run_file(path: pathlib.Path, use: Callable[[dict[str, Any]], Result]) -> Result:
    """`use` of the names that a Python file defines. A failure of either names its line."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    program_cache.turn_off()
    try:
        return use(run_beside_neighbours(path))
    except InputError:
        raise
    except Exception as error:  # The file is the user's program, and may fail in any way.
        frames = traceback.extract_tb(error.__traceback__)
        place = "".join([f" at line {f.lineno}" for f in frames if f.filename == str(path)][-1:])
        home = path.resolve().parent
        files = [(pathlib.Path(frame.filename), frame.lineno) for frame in frames]
        beside = [(file, line) for file, line in files if file.parent == home]
        if beside and beside[-1][0] != path.resolve():
            place += f", in {beside[-1][0].name} at line {beside[-1][1]}"
        raise InputError(f"{path} failed{place}: {type(error).__name__}: {error}") from error


@contextlib.contextmanager
def users_code(failure: str) -> Iterator[None]:
    """Around a user's code, which may fail in any way. `failure` opens the message."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{failure}: {type(error).__name__}: {error}") from error


def name_of(given: Any, otherwise: str) -> str:
    """What tables call a built-in name, a FILE.py:NAME, a class or a function."""
    if isinstance(given, str):
        return given.rpartition(":")[2]
    return getattr(given, "__name__", otherwise)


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
