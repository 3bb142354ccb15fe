"""Sorts trials by what they share: a compiled program, and data."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from ood_jax.errors import InputError, require_count
from ood_jax.progress import progress_bar
from ood_jax.sweep.experiment import (
    Data,
    Experiment,
    RunData,
    SharedData,
    State,
    generate,
    initial_state,
    key_shape,
    shapes_of,
    state_shapes,
)
from ood_jax.sweep.identity import Describer, digest, jax_settings, run_id
from ood_jax.sweep.records import PlannedTrial
from ood_jax.sweep.signature import flatten, stack
from ood_jax.sweep.traces import Code, trace
from ood_jax.sweep.trials import Experiments, Trial, as_seeds, as_trials

MAX_STEPS = 2**31 - 1
MAX_EVALUATIONS = 100_000
_MAX_CHECKED = 2**24
_SWEEP, _SWEEP_NUMBERS = jax.make_user_context(None), itertools.count()


@dataclasses.dataclass(eq=False)
class Source:
    """Data: arrays that every seed shares, or a generator that each seed calls."""

    data: Data
    description: Any
    values_id: str
    family: "Family"
    shared_id: str  # Equal for sources whose rows can be in one chunk.


@dataclasses.dataclass(eq=False)
class Program:
    """Distinct trials that differ in traced values only. A trial is named by its position."""

    example: Experiment
    code: Code
    ids: list[str] = dataclasses.field(default_factory=list)
    configs: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    leaves: list[list[Any]] = dataclasses.field(default_factory=list)
    positions: dict[Source, list[int]] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def stacked(self) -> Experiment:
        """The trials as one experiment whose leaves are [trials, ...]."""
        return stack(jax.tree.structure(self.example), self.leaves)


@dataclasses.dataclass(eq=False)
class Family:
    """The programs whose data differs in traced values only, so that they can take turns on it."""

    example: Data
    programs: dict[Any, Program] = dataclasses.field(default_factory=dict)
    _states: dict[Program, State] = dataclasses.field(default_factory=dict)

    @property
    def is_generated(self) -> bool:
        return callable(self.example)

    @functools.cached_property
    def shapes(self) -> Data:
        return shapes_of(self.example)

    @functools.cached_property
    def data_shapes(self) -> Data:
        """The shapes of one run's data."""
        if self.is_generated:
            return jax.eval_shape(lambda *given: generate(*given), self.shapes, key_shape())
        return self.shapes

    def state_shapes(self, program: Program) -> State:
        """The shapes of one run's state, traced once."""
        if program not in self._states:
            self._states[program] = state_shapes(program.example, self.data_shapes)
        return self._states[program]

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


# For each source and seed: the trials left, by program and by the step that they start from.
Work = dict[tuple[Source, int], dict[tuple[Program, int], list[int]]]


class Plan:
    """Every run of a sweep: `trials` by `seeds`."""

    def __init__(
        self,
        experiments: Experiments,
        seeds: int | Iterable[int],
        data: Data,
        progress: bool = False,
    ) -> None:
        trials = as_trials(experiments)
        self.seeds = as_seeds(seeds, len(trials))
        self._families: dict[Any, Family] = {}
        self._sources: dict[Any, Source] = {}
        self._sources_by_object: dict[int, Source] = {}
        self._checksums: dict[int, Any] = {}
        self._settings = jax_settings()
        self.calls_host = self._has_foreign_code = False
        self._number = next(_SWEEP_NUMBERS)
        self.configs: dict[str, dict[str, Any]] = {}
        self.codes: dict[str, Code] = {}
        self.trials: list[PlannedTrial] = []
        with progress_bar("Planning", len(trials), "settings", progress) as bar:
            for trial in trials:
                self.trials.append(self._add(trial, data if trial.data is None else trial.data))
                bar.update()

    def tracing(self) -> contextlib.AbstractContextManager:
        """Keeps JAX from reusing an earlier trace of a user's helper, whose globals may differ."""
        return _SWEEP(self._number if self._has_foreign_code else None)

    @property
    def families(self) -> list[Family]:
        return list(self._families.values())

    @functools.cached_property
    def run_ids(self) -> list[str]:
        """The distinct runs."""
        return [run_id(trial_id, seed) for trial_id in self.configs for seed in self.seeds]

    def work(
        self, finished: Container[str], saved_steps: Mapping[str, int], shard: tuple[int, int]
    ) -> dict[Family, Work]:
        """This shard's runs that are not finished."""
        work: dict[Family, Work] = {}
        for program, source, seed, position in self._share(*shard):
            if (run := run_id(program.ids[position], seed)) not in finished:
                row = work.setdefault(source.family, {}).setdefault((source, seed), {})
                row.setdefault((program, saved_steps.get(run, 0)), []).append(position)
        return work

    def _share(self, index: int, count: int) -> Iterator[tuple[Program, Source, int, int]]:
        """An equal slice of every program's runs, so shards cost alike and seldom split a seed.

        It ignores what is finished: shards that start at different times must still agree.
        """
        leftovers = 0
        for family in self.families:
            for program in family.programs.values():
                for source, positions in program.positions.items():
                    total = len(self.seeds) * len(positions)
                    size, extra = divmod(total, count)
                    turn = (index - leftovers) % count
                    leftovers += extra
                    first = turn * size + min(turn, extra)
                    for run in range(first, first + size + (turn < extra)):
                        seed, trial = divmod(run, len(positions))
                        yield program, source, self.seeds[seed], positions[trial]

    def _add(self, trial: Trial, data: Data) -> PlannedTrial:
        experiment = trial.experiment
        source = self._source(data.source if isinstance(data, RunData) else data)
        leaves, structure = flatten(experiment, "experiment")
        describe = Describer(self._checksums)
        description, values = describe(experiment), describe(leaves)
        self._has_foreign_code |= describe.met_foreign_code
        if (program := source.family.programs.get(structure)) is None:
            _require_usable_length(experiment)
            program = Program(experiment, self._code(experiment, source.data))
            source.family.programs[structure] = program
        # No name enters the id: one name can hide different code, and a new name changes nothing.
        computed = program.code.digest, experiment.steps, experiment.eval_every, self._settings
        if (trial_id := digest([describe(computed), values, source.values_id])) not in self.configs:
            config = {
                "experiment": description,
                "data": source.description,
                "jax": self._settings,
                "code": program.code.digest,
            }
            if describe.met_foreign_code:
                # A user's pytree may hold leaves that are none of its fields.
                config["leaves"] = digest(values)
            self.configs[trial_id], self.codes[trial_id] = config, program.code
            self._check(program, source, experiment)
            program.positions.setdefault(source, []).append(len(program.ids))
            program.ids.append(trial_id)
            program.configs.append(config)
            program.leaves.append(leaves)
        return PlannedTrial(trial_id, Describer()(trial.labels))

    def _check(self, program: Program, source: Source, experiment: Experiment) -> None:
        """Lets `init` refuse data, such as labels, while it is concrete and not yet traced."""
        if source in program.positions or source.data is None or callable(source.data):
            return
        leaves, structure = jax.tree.flatten(source.data)
        # JAX arrays, since `init` may index them with a tracer. Large inputs are not worth a copy.
        small = [jax.device_put(leaf) if np.size(leaf) <= _MAX_CHECKED else None for leaf in leaves]

        def start(given: Experiment, key: jax.Array, traced: Data) -> State:
            pairs = zip(small, jax.tree.leaves(traced), strict=True)
            mixed = [tracer if leaf is None else leaf for leaf, tracer in pairs]
            return initial_state(given, key, jax.tree.unflatten(structure, mixed))

        with self.tracing():
            jax.eval_shape(start, shapes_of(experiment), key_shape(), source.family.shapes)

    def _code(self, experiment: Experiment, data: Data) -> Code:
        with self.tracing():
            code = trace(experiment, data)
        self.calls_host |= code.calls_host
        # Programs that differ only inside their callbacks are still different programs.
        distinct = f"{code.digest}.{len(self.configs)}"
        return code._replace(digest=distinct) if code.calls_host else code

    def _source(self, given: Data) -> Source:
        # Large arrays are hashed once. The trials keep `given` alive, so its id is not reused.
        if id(given) not in self._sources_by_object:
            is_function = callable(given) and jax.tree_util.all_leaves([given])
            data = jax.tree_util.Partial(given) if is_function else given
            leaves, structure = flatten(data, "data")
            family = self._families.setdefault(structure, Family(data))
            describe = Describer(self._checksums)
            description, values_id = describe(given), digest(describe(leaves))
            self._has_foreign_code |= describe.met_foreign_code
            if describe.met_foreign_code and leaves:
                description = [description, values_id]
            shared_id = digest(describe(jax.tree.leaves(family.divide(data)[0])))
            source = Source(data, description, values_id, family, shared_id)
            shared = self._sources.setdefault((family, values_id), source)
            self._sources_by_object[id(given)] = shared
        return self._sources_by_object[id(given)]


def _require_usable_length(experiment: Experiment) -> None:
    steps, every = experiment.steps, experiment.eval_every
    require_count("steps", steps)
    require_count("eval_every", every, minimum=0)
    if steps > MAX_STEPS:
        raise InputError(f"steps must be at most {MAX_STEPS:,}, not {steps:,}.")
    if every and steps > every * MAX_EVALUATIONS:
        raise InputError(f"A run may have {MAX_EVALUATIONS:,} evaluations. Raise eval_every.")
