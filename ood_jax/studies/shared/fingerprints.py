"""What tells one of a user's estimators from another: its parameters, and the code that it runs."""

import dis
import functools
import inspect
import os
import re
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ood_jax.studies.shared.neighbours import code_digest
from ood_jax.sweep.identity import Describer, digest
from ood_jax.sweep.records import versions

_INSTALLED = re.compile(rf"^{re.escape(sysconfig.get_path('stdlib'))}|\b(site|dist)-packages\b")


class Fingerprint(NamedTuple):
    """An object's class and parameters as JSON, and a hash of its code."""

    settings: Any
    code: str


def fingerprint(value: Any) -> Fingerprint:
    """Describes an estimator and all its parts, such as a pipeline's steps and their functions.

    A library's code is known by its version. The user's own is known by its instructions and the
    globals that they read, so an edit is noticed whether it is in a file or in a notebook.
    """
    walk = _Walk()
    return Fingerprint(walk.describe(value), digest(walk.code))


class _Walk:
    """Describes values, and collects the code that it meets in them."""

    def __init__(self) -> None:
        self.code: list[Any] = []
        self._met: dict[int, Any] = {}
        self._open: list[int] = []

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, int | float | str):
            return Describer()(value)
        if id(value) in self._open:  # It contains itself.
            return self._open.index(id(value))
        self._open.append(id(value))
        description = self._describe(value)
        self._open.pop()
        return description

    def _describe(self, value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return self.describe(value.tolist()) if value.dtype == object else Describer()(value)
        if isinstance(value, Mapping):
            return {
                repr(k) if type(k) is not str else k: self.describe(v) for k, v in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(map(self.describe, value), key=repr)
        if isinstance(value, types.MethodType):
            return self.describe([value.__func__, value.__self__])
        if isinstance(value, functools.partial):
            return self.describe([value.func, value.args, value.keywords])
        if inspect.ismodule(value) or hasattr(value, "__qualname__"):
            if id(value) not in self._met:
                self._met[id(value)] = value  # Kept, so that its id is not reused.
                self.code.append(self._code_of(value))
            return getattr(value, "__qualname__", None) or value.__name__.rpartition(".")[2]
        kind, library = self.describe(type(value)), _version_of(type(value))
        # These may hold the user's functions, of which a pickle has only the names.
        is_open = not library or library.startswith("sklearn ") or hasattr(value, "get_params")
        if not (is_open and hasattr(value, "__dict__")) and (state := _state_hash(value)):
            return {"class": kind, "state": state}
        return {"class": kind, **self.describe(getattr(value, "__dict__", {}))}

    def _code_of(self, value: Any) -> Any:
        if isinstance(value, types.FunctionType):
            # A library's function may wrap one of the user's.
            held = self.describe([cell.cell_contents for cell in value.__closure__ or ()])
            if version := _version_of(value):
                return [version, held]
            codes = list(_nested(value.__code__))
            names = [name for code in codes for name in code.co_names]
            read = {name: value.__globals__[name] for name in names if name in value.__globals__}
            constants = [c for code in codes for c in code.co_consts if not inspect.iscode(c)]
            parts: list[Any] = [constants, read, value.__defaults__, value.__kwdefaults__]
            # Only the file's imports show all that it can reach through a module of the user's.
            reads_own = any(inspect.ismodule(one) and not _version_of(one) for one in read.values())
            if reads_own or any(dis.opmap["IMPORT_NAME"] in c.co_code[::2] for c in codes):
                parts.append(_file_code(value.__code__.co_filename))
            return [[code.co_code.hex() for code in codes], names, held, self.describe(parts)]
        if version := _version_of(value):
            return version
        if inspect.ismodule(value):
            return _file_code(getattr(value, "__file__", None))
        if inspect.isclass(value):
            own = {
                name: getattr(member, "fget", getattr(member, "__func__", member))
                for name, member in vars(value).items()
                # Python and scikit-learn add private attributes of their own, such as caches.
                if inspect.isfunction(member) or not name.startswith(("__", "_abc_", "_sklearn"))
            }
            return self.describe([value.__bases__, own])
        return self.describe(getattr(value, "__wrapped__", None))


def _version_of(value: Any) -> str | None:
    """The library that defines a module, class or function, unless it is the user's own."""
    name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    if inspect.isfunction(value):
        name = value.__globals__.get("__name__")  # `functools.wraps` changes the other.
    top = str(name).partition(".")[0]
    if top == "ood_jax":
        return f"{top} {versions()[top]}"
    package = sys.modules.get(top)
    is_installed = top != "__main__" and _INSTALLED.search(str(getattr(package, "__file__", "")))
    if is_installed or top in sys.builtin_module_names:
        return f"{top} {getattr(package, '__version__', '')}"
    return None


def _file_code(path: str | None) -> str | None:
    return code_digest(path) if path and path.endswith(".py") and os.path.isfile(path) else None


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in filter(inspect.iscode, code.co_consts):
        yield from _nested(constant)


def _state_hash(value: Any) -> str | None:
    """For a library's object, such as a fitted tree or a splitter. Nothing pickled is stored."""
    import joblib

    try:
        return joblib.hash(value)
    except Exception:  # Pickling may fail in any way.
        return None
