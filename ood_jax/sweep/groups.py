"""What trials can share: a source of data, a compiled program, and a family of those."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax

from ood_jax.digests import primitives, program_digest, trace_afresh
from ood_jax.on_disk import OnDisk
from ood_jax.sweep.experiment import (
    Data,
    Experiment,
    HostExperiment,
    SharedData,
    State,
    generate,
    key_shape,
    shapes_of,
    state_shapes,
)
from ood_jax.sweep.identity import Code, remembered, run_id
from ood_jax.sweep.observers import Contest, Observer
from ood_jax.sweep.races import Race
from ood_jax.sweep.signature import shapes_key
from ood_jax.sweep.streaming import StreamingExperiment


@dataclasses.dataclass(eq=False)
class Family:
    """Data that differs in traced values only, so that the same programs can take turns on it."""

    example: Data

    @property
    def is_generated(self) -> bool:
        return callable(self.example)

    @functools.cached_property
    def shapes(self) -> Data:
        return shapes_of(self.example)

    @functools.cached_property
    def generation(self) -> jax.stages.Traced:
        """The trace of making one run's data."""
        return trace_afresh(generate, self.shapes, key_shape())

    @functools.cached_property
    def data_shapes(self) -> Data:
        """The shapes of one run's data."""
        return self.generation.out_info[0] if self.is_generated else self.shapes

    @functools.cached_property
    def code(self) -> Code:
        """That which makes a run's data. It is hashed once for all the family's programs."""

        def describe() -> Code:
            return Code(program_digest(self.generation), primitives(self.generation), {})

        key = shapes_key(self.shapes), "generation"
        return remembered(key, describe) if self.is_generated else Code("", {}, {})

    @functools.cached_property
    def on_disk(self) -> list[OnDisk]:
        """The distinct arrays of the shared part that are on disk. All its sources have these."""
        leaves = jax.tree.leaves(self.divide(self.example)[0])
        return [*{id(leaf): leaf for leaf in leaves if isinstance(leaf, OnDisk)}.values()]

    def without_disk(self, shared: Any) -> Any:
        """A shared part or its shapes, with None for each array that is on disk."""
        return jax.tree.map(
            lambda leaf, given: None if isinstance(leaf, OnDisk) else given,
            self.divide(self.example)[0],
            shared,
        )

    def divide(self, data: Data) -> tuple[Any, Any]:
        """A source or a run's data, as the part that a chunk's rows share and each row's own."""
        if isinstance(self.example, SharedData):
            return (data.arrays, data.generator) if isinstance(data, SharedData) else data
        return (None, data) if self.is_generated else (data, None)

    def join(self, shared: Any, own: Any) -> Data:
        """A run's data from its two parts."""
        if isinstance(self.example, SharedData):
            return shared, own
        return own if self.is_generated else shared


@dataclasses.dataclass(eq=False)
class Source:
    """Data: arrays that every seed shares, or a generator that each seed calls."""

    data: Data
    description: Any
    values_id: str
    family: Family
    shared_id: str  # Equal for sources whose rows can be in one chunk.


@dataclasses.dataclass(eq=False)
class Program:
    """The code of a family's experiments that differ in traced values only."""

    example: Experiment
    family: Family
    code: Code
    is_observed: bool = False  # Whether it gives its unrecorded values.

    @property
    def on_host(self) -> bool:
        """Whether it is never traced or compiled."""
        return isinstance(self.example, HostExperiment)

    @functools.cached_property
    def libraries(self) -> dict[str, str]:
        """The versions of what it calls on the host."""
        return self.example.libraries() if isinstance(self.example, HostExperiment) else {}

    @functools.cached_property
    def state_shapes(self) -> State:
        """The shapes of one run's state."""
        return state_shapes(self.example, self.family.data_shapes, self.can_stream)

    @property
    def is_whole_run(self) -> bool:
        """Whether it has one evaluation, and so carries no state unless it streams."""
        return len(self.example.evaluation_steps) == 1

    @property
    def can_stream(self) -> bool:
        """Whether it has data on disk, and can leave it there."""
        is_able = isinstance(self.example, StreamingExperiment) and self.example.can_stream
        return is_able and bool(self.family.on_disk)

    @functools.cached_property
    def takes_turns(self) -> bool:
        """Whether a device trains its runs one after another, and not under `vmap`.

        They do if the experiment asks for it, or has convolutions besides any that make its data.
        """
        name = jax.lax.conv_general_dilated_p.name
        convolves = self.code.primitives.get(name, 0) > self.family.code.primitives.get(name, 0)
        return convolves or self.example.takes_turns


class IdentifiedTrial(NamedTuple):
    """A trial's id, the config that its records hold, and the traced values of its experiment.

    Equal trials are one. It has the labels of the first, and the contests of all, each with the
    position in the sweep of the trial that entered it.
    """

    id: str
    config: dict[str, Any]
    leaves: list[Any]
    program: Program
    source: Source
    labels: Mapping[str, Any]
    observer: Observer | None
    contests: dict[Contest, int]
    race: Race | None = None


class Run(NamedTuple):
    """A trial on one seed."""

    trial: IdentifiedTrial
    seed: int

    @property
    def id(self) -> str:
        return run_id(self.trial.id, self.seed)


def by_race(trials: Iterable[IdentifiedTrial]) -> dict[str, list[IdentifiedTrial]]:
    """The trials that race, by the name of their race."""
    races: dict[str, list[IdentifiedTrial]] = {}
    for trial in trials:
        if trial.race:
            races.setdefault(trial.race.name, []).append(trial)
    return races
