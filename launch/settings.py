"""Turns a named config or a file, and the command line's overrides, into a study's config."""

import dataclasses
import importlib
import pathlib
import pkgutil
import typing
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

from ood_jax.errors import InputError, choose
from ood_jax.studies import Study, SweepConfig
from ood_jax.studies.shared.loading import run_file
from ood_jax.studies.shared.values import convert

# A stored config may list these at these values, though its study has no such field.
_UNUSED = {"draws": "1", "steps": "None", "eval_every": "1"}


def named_configs(study: Study) -> dict[str, ModuleType]:
    """The study's own configs."""
    package = importlib.import_module(f"ood_jax.configs.{study.name}")
    names = [module.name for module in pkgutil.iter_modules(package.__path__)]
    return {name: importlib.import_module(f"{package.__name__}.{name}") for name in names}


def resolve(study: Study, name: str, overrides: Mapping[str, str]) -> SweepConfig:
    """The checked config. A field that neither sets keeps the study's default."""
    return configured(study.config_type, [*_read(study, name).items(), *overrides.items()])


def configured(config_type: type[Any], given: Iterable[tuple[str, Any]]) -> Any:
    """A config with these fields, as their own types. Of two values for a field, the later wins."""
    types = typing.get_type_hints(config_type)
    fields = [field.name for field in dataclasses.fields(config_type)]
    values = {
        choose(field, fields, "config field"): value
        for field, value in given
        if field in fields or _UNUSED.get(field) != str(value)
    }
    return config_type(**{f: convert(f, value, types[f]) for f, value in values.items()})


def _read(study: Study, name: str) -> Mapping[str, Any]:
    if not name.casefold().endswith(".py"):
        if pathlib.Path(name).suffix:
            raise InputError(f"A config file must be a FILE.py with get_config(), not {name}.")
        configs = named_configs(study)
        return configs[choose(name, configs, "config")].get_config()
    path = pathlib.Path(name).expanduser()
    if not path.is_file():
        raise InputError(f"There is no config file {path}.")
    config = run_file(path, lambda names: names.get("get_config", lambda: None)())
    if isinstance(config, study.config_type):
        return {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    from ml_collections import ConfigDict

    if not isinstance(config, ConfigDict | Mapping):
        raise InputError(f"{path} must define get_config(), returning a ConfigDict or a dict.")
    return config
