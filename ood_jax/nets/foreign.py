"""What we must find out about a user's Linen modules: their mode flags, and any NNX inside."""

import dataclasses
import dis
import functools
import inspect
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import flax.linen as nn

from ood_jax.errors import InputError

_LIBRARIES = ("jax", "flax", "ood_jax")


def mode_flags(train: bool) -> dict[str, bool]:
    """The names by which a module may ask for its mode, each with its value in this mode."""
    flags = dict.fromkeys(("train", "training", "is_training"), train)
    return flags | dict.fromkeys(("deterministic", "use_running_average"), not train)


def refuse_nnx(part: Any, what: str) -> None:
    """Refuses a module, function or list of them that is, holds or closes over an NNX module."""
    if (nnx := sys.modules.get("flax.nnx")) is None:  # Only its users wait for its import.
        return
    seen: dict[int, Any] = {}
    left = [part]
    while left:
        if isinstance(item := left.pop(), nnx.Module):
            raise InputError(
                f"{what} uses the NNX module {type(item).__name__}, whose parameters Linen "
                "cannot train. Wrap its class with flax.nnx.bridge.to_linen(CLASS, ARGUMENTS), or "
                "use a Linen layer."
            )
        if id(item) not in seen:
            seen[id(item)] = item
            left.extend(_parts(item))


def _parts(item: Any) -> Iterator[Any]:
    if isinstance(item, list | tuple):
        yield from item
    elif isinstance(item, Mapping):
        yield from item.values()
    elif isinstance(item, nn.Module):
        names = {field.name for field in dataclasses.fields(item)} - {"parent"}
        yield from (getattr(item, name) for name in names)
        yield type(item).__call__
    elif isinstance(item, functools.partial):
        yield from (item.func, item.args, item.keywords)
    elif inspect.ismethod(item):
        yield from (item.__self__, item.__func__)
    elif inspect.isfunction(item) and not hasattr(item, "__wrapped__"):
        if (item.__module__ or "").partition(".")[0] not in _LIBRARIES:
            yield from (item.__defaults__, item.__kwdefaults__)
            yield from (cell.cell_contents for cell in item.__closure__ or () if _is_set(cell))
            yield from map(item.__globals__.get, _globals_read(item.__code__))
    elif callable(item) and not isinstance(item, type):
        yield getattr(item, "__wrapped__", None) or getattr(item, "__dict__", None)


def _is_set(cell: types.CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _globals_read(code: types.CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _globals_read(inner)
