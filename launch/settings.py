"""Turns a named config or a file, and the command line's overrides, into a study's config."""

import dataclasses
import importlib
import math
import numbers
import pathlib
import pkgutil
import re
import runpy
import traceback
import typing
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

from ml_collections import ConfigDict

from ood_jax.errors import InputError, choose
from ood_jax.studies import Study, StudyConfig

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_GROUPED_DIGITS = re.compile(r"\d{1,3}(,\d{3})+")
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def named_configs(study: Study) -> dict[str, ModuleType]:
    """The study's own configs."""
    package = importlib.import_module(f"ood_jax.configs.{study.name}")
    names = [module.name for module in pkgutil.iter_modules(package.__path__)]
    return {name: importlib.import_module(f"{package.__name__}.{name}") for name in names}


def resolve(study: Study, name: str, overrides: Mapping[str, str]) -> StudyConfig:
    """The checked config. A field that neither sets keeps the study's default."""
    types = typing.get_type_hints(study.config_type)
    fields = [field.name for field in dataclasses.fields(study.config_type)]
    given = [*_read(study, name).items(), *overrides.items()]
    values = {choose(field, fields, "config field"): value for field, value in given}
    return study.config_type(**{f: _convert(f, value, types[f]) for f, value in values.items()})


def _read(study: Study, name: str) -> Mapping[str, Any]:
    if not name.casefold().endswith(".py"):
        if pathlib.Path(name).suffix:
            raise InputError(f"A config file must be a FILE.py with get_config(), not {name}.")
        configs = named_configs(study)
        return configs[choose(name, configs, "config")].get_config()
    path = pathlib.Path(name).expanduser()
    if not path.is_file():
        raise InputError(f"There is no config file {path}.")
    try:
        get_config = runpy.run_path(str(path)).get("get_config")
        config = get_config() if get_config else None
    except Exception as error:  # The file is the user's program, and may fail in any way.
        frames = traceback.extract_tb(error.__traceback__)
        place = "".join([f" at line {f.lineno}" for f in frames if f.filename == str(path)][-1:])
        raise InputError(f"{path} failed{place}: {type(error).__name__}: {error}") from error
    if isinstance(config, study.config_type):
        return {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    if not isinstance(config, ConfigDict | Mapping):
        raise InputError(f"{path} must define get_config(), returning a ConfigDict or a dict.")
    return config


def _convert(field: str, value: Any, kind: Any) -> Any:
    """The value as its field's type, from text or from what a config file set."""
    inner = typing.get_args(kind)
    if isinstance(value, str) and _GROUPED_DIGITS.fullmatch(value) and int in (kind, *inner):
        listed = f", or [{value}] for a list" if typing.get_origin(kind) is tuple else ""
        raise InputError(f"{field}={value} is ambiguous. Write it without separators{listed}.")
    if typing.get_origin(kind) is tuple:
        if isinstance(value, str):
            value = [item.strip("'\"") for item in value.strip("()[] ").replace(",", " ").split()]
        items = value if isinstance(value, Iterable) else [value]
        return tuple(_convert(field, item, inner[0]) for item in items)
    if type(None) in inner:
        is_unset = value is None or str(value).strip().casefold() in ("", "none", "auto")
        return None if is_unset else _convert(field, value, inner[0])
    try:
        return _convert_scalar(value, kind)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{field} must be {_KINDS[kind]}, not {value!r}.") from None


def _convert_scalar(value: Any, kind: type) -> Any:
    if kind is bool:
        return _TRUTH[str(value).strip().casefold()]
    if kind is str:
        return str(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real | str):
        raise TypeError(value)
    number = float(value)  # So that 1e4 and 10_000 are whole numbers too.
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise ValueError(value)
    return kind(number)
