"""Part of stage 5: the runs of `HostExperiment`s, which are made one at a time."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from ood_jax.errors import InputError
from ood_jax.on_disk import OnDisk
from ood_jax.sweep import batching
from ood_jax.sweep.experiment import (
    Data,
    conclusions,
    initial_state,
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

    loader = planned.identified.loader

    @functools.cache
    def generator(family: Family) -> Callable[..., Any]:
        def own_part(shared: Any, own: Any, seed: jax.Array) -> Any:
            return batching.generated(family, shared, own, seed)

        shared, own = family.divide(family.shapes)
        shared = shared if loader.holds(family.on_disk) else family.without_disk(shared)
        with planned.identified.tracing():
            return jax.jit(own_part).lower(shared, own, np.uint32(0)).compile()

    def data_of(source: Source, seed: int) -> Data:
        """Arrays on disk that do not fit in memory stay `OnDisk`."""
        family = source.family
        shared, own = family.divide(source.data)
        if is_held := loader.holds(family.on_disk):
            shared = loader(shared)
        if family.is_generated:
            given = shared if is_held else family.without_disk(shared)
            leaves = generator(family)(given, own, np.uint32(seed))
            structure = jax.tree.structure(family.divide(family.data_shapes)[1])
            own = jax.tree.unflatten(structure, leaves)
        data = family.join(shared, own)
        return jax.tree.map(lambda x: x if isinstance(x, OnDisk) else jax.device_get(x), data)

    for (source, seed), row in planned.work.get(None, {}).items():
        data = data_of(source, seed)
        for runs in row.values():
            yield from (functools.partial(_make, run, jax.random.key(seed), data) for run in runs)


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
