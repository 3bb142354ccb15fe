"""What a sweep is asked to run."""

import dataclasses
import itertools
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np
from flax import struct
from jax import Array

from ood_jax.errors import InputError, choose
from ood_jax.sweep.experiment import Data, Experiment, Metrics, State, Step

MAX_TRIALS = 1_000_000

Function = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Trial:
    """One setting of a sweep, which is run once per seed.

    Attributes:
        experiment: What to run.
        data: A pytree of arrays, or a function from a key to one. If None, the sweep's `data`.
        labels: The trial's columns in tables. They are no part of a run's id.
    """

    experiment: Experiment
    data: Data = None
    labels: Mapping[str, Any] = dataclasses.field(default_factory=dict)


class FunctionExperiment(Experiment):
    """A whole run as one call of `function(key, [data,] **settings)`."""

    function: Function = struct.field(pytree_node=False)
    static: dict[str, Any] = struct.field(pytree_node=False)
    traced: dict[str, Any]

    def init(self, key: Array, data: Data) -> State:
        arguments = (key,) if data is None else (key, data)
        result = self.function(*arguments, **self.static, **self.traced)
        return result if isinstance(result, Mapping) else {"value": result}

    def advance(self, key: Array, state: State, data: Data, start: Step, stop: Step) -> State:
        return state

    def evaluate(self, key: Array, state: State, data: Data) -> Metrics:
        return state


def grid(base: Experiment | Function, /, **axes: Iterable[Any]) -> list[Trial]:
    """One labelled trial for each combination of the axes' values.

    Args:
        base: An experiment, whose fields the axes replace; or a pure function
            `base(key, **settings)` that returns a dict of metrics. If the sweep has data, that is
            the second argument. Floats and arrays are traced, so they compile once. Whole numbers,
            strings, booleans and other objects are static, and compile once per value.
        **axes: The values of each setting.

    >>> [trial.labels for trial in grid(lambda key, lr, width: lr, lr=[0.1, 1], width=[8])]
    [{'lr': 0.1, 'width': 8}, {'lr': 1.0, 'width': 8}]
    """
    if isinstance(base, Experiment):
        fields = [field.name for field in dataclasses.fields(base)]
        axes = {choose(name, fields, "field"): values for name, values in axes.items()}
    elif not callable(base) or isinstance(base, type):
        raise InputError(f"Expected an Experiment instance or a function, not {base!r}.")
    columns = [_axis(name, values) for name, values in axes.items()]
    if (count := np.prod([len(column) for column in columns], dtype=float)) > MAX_TRIALS:
        raise InputError(f"The grid has {count:,.0f} settings; the limit is {MAX_TRIALS:,}.")
    settings = (dict(zip(axes, values, strict=True)) for values in itertools.product(*columns))
    return [Trial(_with_settings(base, setting), labels=setting) for setting in settings]


def _axis(name: str, values: Iterable[Any]) -> list[Any]:
    if isinstance(values, str) or not np.iterable(values):
        raise InputError(f"The axis {name} must be a list of values, such as [{values!r}].")
    listed = list(np.asarray(values) if isinstance(values, jax.Array) else values)
    listed = [value.item() if isinstance(value, np.generic) else value for value in listed]
    if not listed:
        raise InputError(f"The axis {name} has no values.")
    if any(isinstance(value, float) for value in listed):
        # The 0 in [0, 0.1] is a rate too.
        return [float(value) if isinstance(value, numbers.Real) else value for value in listed]
    return listed


def _with_settings(base: Experiment | Function, settings: dict[str, Any]) -> Experiment:
    if isinstance(base, Experiment):
        return base.replace(**settings)
    traced = {k: v for k, v in settings.items() if isinstance(v, float | np.ndarray | jax.Array)}
    return FunctionExperiment(base, {k: v for k, v in settings.items() if k not in traced}, traced)
