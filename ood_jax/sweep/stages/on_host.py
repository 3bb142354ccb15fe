"""Part of stage 5: the runs of `HostExperiment`s, which are made one at a time."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from ood_jax.errors import InputError
from ood_jax.sweep.experiment import (
    Data,
    conclusions,
    generate,
    initial_state,
    key_shape,
    run_interval,
)
from ood_jax.sweep.groups import Family, Run, Source
from ood_jax.sweep.observers import Values
from ood_jax.sweep.stages.plan import Planned


class Outcome(NamedTuple):
    """What a run gave at its one evaluation."""

    run: Run
    metrics: Values
    unrecorded: Values
    has_diverged: bool


def host_jobs(planned: Planned) -> Iterator[Callable[[], Outcome]]:
    """A function that makes each run. Those of one source and seed share their generated data."""

    @functools.cache
    def generator(family: Family) -> Callable[..., Any]:
        own_part = jax.jit(lambda *given: family.divide(generate(*given))[1])
        with planned.identified.tracing():
            return own_part.lower(family.shapes, key_shape()).compile()

    def data_of(source: Source, key: jax.Array) -> Data:
        family = source.family
        own = generator(family)(source.data, key) if family.is_generated else None
        return jax.device_get(family.join(family.divide(source.data)[0], own))

    for (source, seed), row in planned.work.get(None, {}).items():
        data = data_of(source, key := jax.random.key(seed))
        for runs in row.values():
            yield from (functools.partial(_make, run, key, data) for run in runs)


def _make(run: Run, key: jax.Array, data: Data) -> Outcome:
    program = run.trial.program
    experiment = jax.tree.unflatten(jax.tree.structure(program.example), run.trial.leaves)
    state = initial_state(experiment, key, data)
    state, metrics, unrecorded = run_interval(
        experiment, key, state, data, 0, experiment.steps, program.is_observed
    )
    metrics |= conclusions(experiment, key, state, data, metrics)
    if {name: [1, *array.shape] for name, array in metrics.items()} != program.code.metrics:
        name, shapes = type(experiment).__name__, jax.tree.map(np.shape, metrics)
        raise InputError(f"{name} gave metrics of other shapes than its metric_shapes: {shapes}.")
    measured, values = jax.device_get((metrics, unrecorded))
    return Outcome(run, measured, values, not all(np.isfinite(m).all() for m in measured.values()))
