"""The numbers that runs end with, from the engine or from plain calls of `run`."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ood_jax.pytree import fields_of
from ood_jax.sweep import Experiment, Trial, run, sweep
from ood_jax.sweep.identity import run_id

# One run's metrics at its last step, and under STATE samples of its state.
Values = dict[str, np.ndarray]
STATE = "state/"
_SAMPLED = 4096


def from_engine(
    trials: Sequence[Trial], seeds: int, devices: Sequence[Any], devices_per_run: int = 1
) -> list[Values]:
    """Each run's values, by trial and then by seed, from a sweep on these devices."""
    exposed = [
        dataclasses.replace(trial, experiment=_exposed(trial.experiment), contests=())
        for trial in trials
    ]
    devices = devices[: len(devices) - len(devices) % devices_per_run]
    results = sweep(
        exposed,
        seeds,
        devices=devices,
        devices_per_run=devices_per_run,
        stream=True,
        progress=False,
    )
    records = (results.records[run_id(t.id, seed)] for t in results.trials for seed in range(seeds))
    return [_last(record.metrics) for record in records]


def from_plain_runs(trials: Sequence[Trial], seeds: int, device: Any) -> list[Values]:
    """The same from one run at a time, without the engine's batching or its CPU lowerings."""

    # Optimising a program would take a CPU longer than these few steps do.
    options = {"xla_backend_optimization_level": 0} if device.platform == "cpu" else None

    @functools.partial(jax.jit, compiler_options=options)
    def metrics(experiment: Experiment, seed: int, data: Any) -> Any:
        return run(experiment, jax.random.key(seed), data)[1]

    given = [jax.device_put((_exposed(t.experiment), t.data), device) for t in trials]
    return [_last(jax.device_get(metrics(e, seed, d))) for e, d in given for seed in range(seeds)]


def samples_of(state: Any) -> dict[str, Any]:
    """Evenly spaced values of each of a state's arrays of floats, by its path.

    A dict, such as a model's weights, counts as one array. By itself, a bias in front of a batch
    norm holds nothing but rounding errors.
    """
    samples = {}
    for path, part in jax.tree.leaves_with_path(state, lambda node: isinstance(node, Mapping)):
        leaves = map(jnp.asarray, jax.tree.leaves(part))
        if floats := [
            x.ravel() for x in leaves if x.size and jnp.issubdtype(x.dtype, jnp.floating)
        ]:
            whole = jnp.concatenate(floats)
            places = np.linspace(0, whole.size - 1, min(whole.size, _SAMPLED)).round().astype(int)
            samples[STATE + jax.tree_util.keystr(path, simple=True, separator="/")] = whole[places]
    return samples


def _exposed(experiment: Experiment) -> Experiment:
    fields = {field.name: getattr(experiment, field.name) for field in fields_of(experiment)}
    return _exposing(type(experiment))(**fields)


@functools.cache
def _exposing(kind: Any) -> Any:
    """A subclass that also records its last state. The engine would treat a wrapper differently."""

    class Exposed(kind):
        def conclude(self, key: jax.Array, state: Any, data: Any) -> dict[str, Any]:
            return {**kind.conclude(self, key, state, data), **samples_of(state)}

    return Exposed


def _last(metrics: Mapping[str, Any]) -> Values:
    return {name: np.array(history[-1], float) for name, history in metrics.items()}
