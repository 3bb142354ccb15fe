"""Stage 1: gives each trial an id, which hashes its values and the program that it traces to."""

import contextlib
import itertools
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from ood_jax.errors import InputError, require_count
from ood_jax.on_disk import OnDisk
from ood_jax.progress import progress_bar
from ood_jax.sweep.experiment import (
    Data,
    Experiment,
    HostExperiment,
    RunData,
    State,
    initial_state,
    key_shape,
    shapes_of,
)
from ood_jax.sweep.groups import Family, IdentifiedTrial, Program, Source, by_race
from ood_jax.sweep.identity import Code, Describer, digest, jax_settings, trace
from ood_jax.sweep.loader import Loader
from ood_jax.sweep.records import PlannedTrial
from ood_jax.sweep.signature import flatten, shapes_key
from ood_jax.sweep.trials import Experiments, Trial, as_seeds, as_trials

MAX_STEPS = 2**31 - 1
MAX_EVALUATIONS = 100_000
_MAX_CHECKED = 2**24
_SWEEP, _SWEEP_NUMBERS = jax.make_user_context(None), itertools.count()


class Identified(NamedTuple):
    """Every run of a sweep: `trials` by `seeds`. `distinct` has each trial once, by its id."""

    trials: list[PlannedTrial]
    seeds: list[int]
    distinct: dict[str, IdentifiedTrial]
    trace_key: int | None  # Unique to this sweep, if it has code from outside ood_jax.
    loader: Loader
    is_unread: bool  # Whether a dry run lacks a checksum, so that its ids are not the real ones.

    @property
    def run_count(self) -> int:
        return len(self.distinct) * len(self.seeds)

    def tracing(self) -> contextlib.AbstractContextManager:
        """Keeps JAX from reusing an earlier trace of a user's helper, whose globals may differ."""
        return _SWEEP(self.trace_key)


def identify(
    experiments: Experiments,
    seeds: int | Iterable[int],
    data: Data = None,
    progress: bool = False,
    loader: Loader | None = None,
) -> Identified:
    """Checks and traces what `sweep` was given. Trials that share a program are traced once."""
    loader = loader or Loader(progress=progress)
    trials = as_trials(experiments)
    seeds = as_seeds(seeds, len(trials))
    identifier, found = _Identifier(loader), []
    with progress_bar("Planning", len(trials), "settings", progress) as bar:
        for trial in trials:
            found.append(identifier.add(trial, data if trial.data is None else trial.data))
            bar.update()
    distinct: dict[str, IdentifiedTrial] = {}
    planned = []
    for position, (trial, one) in enumerate(zip(trials, _with_rivals(found), strict=True)):
        first = distinct.setdefault(one.id, one)
        for contest in trial.contests:
            first.contests.setdefault(contest, position)
        planned.append(PlannedTrial(one.id, Describer()(trial.labels)))
    return Identified(planned, seeds, distinct, identifier.trace_key, loader, identifier.is_unread)


def _with_rivals(trials: list[IdentifiedTrial]) -> list[IdentifiedTrial]:
    """Where a run of a race stops depends on the whole race, so that enters its id."""
    digests = {}
    for name, rivals in by_race(trials).items():
        programs = {trial.program for trial in rivals}
        if any(program.on_host for program in programs):
            raise InputError(f"A HostExperiment cannot stop early, so it cannot race in {name!r}.")
        if len({(*program.example.evaluation_steps,) for program in programs}) > 1:
            raise InputError(f"The trials of the race {name!r} must evaluate at the same steps.")
        entries = [(one.id, one.race.version, one.race.after) for one in rivals if one.race]
        digests[name] = digest(Describer()(entries))

    def entered(trial: IdentifiedTrial, race: str) -> IdentifiedTrial:
        return trial._replace(id=digest([trial.id, race]), config=trial.config | {"race": race})

    return [entered(one, digests[one.race.name]) if one.race else one for one in trials]


class _Identifier:
    """Remembers what trials share, so that it is hashed, traced and checked once."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self.is_unread = False
        self.trace_key: int | None = None
        self._settings = jax_settings()
        self._families: dict[Hashable, Family] = {}
        self._programs: dict[tuple[Family, Hashable, bool], Program] = {}
        self._traces: dict[Hashable, Code] = {}
        self._sources: dict[tuple[Family, str], Source] = {}
        self._sources_by_object: dict[int, Source] = {}
        self._checked: set[tuple[Program, Source]] = set()
        self._checksums: dict[int, Any] = {}

    def add(self, given: Trial, data: Data) -> IdentifiedTrial:
        """This trial on this data."""
        experiment, observer = given.experiment, given.observer
        source = self._source(data.source if isinstance(data, RunData) else data)
        leaves, structure = flatten(experiment, "experiment")
        description, values, is_foreign = self._describe(experiment, leaves)
        if (key := (source.family, structure, bool(observer))) not in self._programs:
            self._programs[key] = self._program(experiment, source, bool(observer))
        program = self._programs[key]
        if not program.on_host and (program, source) not in self._checked:
            self._check(experiment, source)
            self._checked.add((program, source))
        # No name enters the id: one name can hide different code, and a new name changes nothing.
        computed = program.code.digest, experiment.steps, experiment.eval_every, self._settings
        trial_id = digest([Describer()(computed), values, source.values_id])
        config = {
            "experiment": description,
            "data": source.description,
            "jax": self._settings,
            "code": program.code.digest,
        }
        if is_foreign:
            # A user's pytree may hold leaves that are none of its fields.
            config["leaves"] = digest(values)
        if observer:
            config["observer"] = Describer()(observer.version)
            trial_id = digest([trial_id, config["observer"]])
        return IdentifiedTrial(
            trial_id, config, leaves, program, source, given.labels, observer, {}, given.race
        )

    def _describe(self, value: Any, leaves: list[Any]) -> tuple[Any, Any, bool]:
        """A value and its leaves as JSON, and whether they hold code from outside ood_jax."""
        describe = Describer(self._checksums, self._loader.may_read)
        description, values = describe(value), describe(leaves)
        self.is_unread |= describe.met_unread_data
        if describe.met_foreign_code and self.trace_key is None:
            self.trace_key = next(_SWEEP_NUMBERS)
        return description, values, describe.met_foreign_code

    def _source(self, given: Data) -> Source:
        # Large arrays are hashed once. The trials keep `given` alive, so its id is not reused.
        if id(given) not in self._sources_by_object:
            is_function = callable(given) and jax.tree_util.all_leaves([given])
            data = jax.tree_util.Partial(given) if is_function else given
            leaves, structure = flatten(data, "data")
            if structure not in self._families:
                self._families[structure] = Family(data)
                self._loader.anticipate(self._families[structure].on_disk)
            family = self._families[structure]
            description, values, is_foreign = self._describe(given, leaves)
            values_id = digest(values)
            if is_foreign and leaves:
                description = [description, values_id]
            shared = Describer(self._checksums)(jax.tree.leaves(family.divide(data)[0]))
            source = Source(data, description, values_id, family, digest(shared))
            source = self._sources.setdefault((family, values_id), source)
            self._sources_by_object[id(given)] = source
        return self._sources_by_object[id(given)]

    def _program(self, experiment: Experiment, source: Source, is_observed: bool) -> Program:
        _require_usable_length(experiment)
        with _SWEEP(self.trace_key):
            if isinstance(experiment, HostExperiment):
                code = _host_code(experiment, source.family)
            else:
                # Families whose data has the same shapes share their traces.
                shapes = source.family.data_shapes
                key = shapes_key(shapes_of(experiment), shapes), is_observed
                if key not in self._traces:
                    self._traces[key] = trace(experiment, shapes, is_observed)
                code = self._traces[key]
            code = code.after(source.family.code)
        if code.calls_host:
            # Programs that differ only inside their callbacks are still different programs.
            code = code._replace(digest=f"{code.digest}.{len(self._programs)}")
        return Program(experiment, source.family, code, is_observed)

    def _check(self, experiment: Experiment, source: Source) -> None:
        """Lets `init` refuse data, such as labels, while it is concrete and not yet traced."""
        if source.data is None or source.family.is_generated:
            return
        leaves, structure = jax.tree.flatten(source.data)
        # JAX arrays, since `init` may index them with a tracer. Large inputs are not worth a copy.
        small = [jax.device_put(leaf) if _is_small(leaf) else None for leaf in leaves]

        def start(given: Experiment, key: jax.Array, traced: Data) -> State:
            pairs = zip(small, jax.tree.leaves(traced), strict=True)
            mixed = [tracer if leaf is None else leaf for leaf, tracer in pairs]
            return initial_state(given, key, jax.tree.unflatten(structure, mixed))

        with _SWEEP(self.trace_key):
            jax.eval_shape(start, shapes_of(experiment), key_shape(), source.family.shapes)


def _is_small(leaf: Any) -> bool:
    return not isinstance(leaf, OnDisk) and np.size(leaf) <= _MAX_CHECKED


def _host_code(experiment: HostExperiment, family: Family) -> Code:
    """What stands in for a trace: the static fields, and what the experiment says of its code."""
    static = jax.tree.map(np.shape, experiment)
    parts = Describer()([static, experiment.code(), experiment.libraries()])
    shapes = experiment.metric_shapes(family.data_shapes)
    return Code(digest(parts), {}, {name: [1, *shape] for name, shape in shapes.items()})


def _require_usable_length(experiment: Experiment) -> None:
    steps, every = experiment.steps, experiment.eval_every
    require_count("steps", steps)
    require_count("eval_every", every, minimum=0)
    if steps > MAX_STEPS:
        raise InputError(f"steps must be at most {MAX_STEPS:,}, not {steps:,}.")
    if every and steps > every * MAX_EVALUATIONS:
        raise InputError(f"A run may have {MAX_EVALUATIONS:,} evaluations. Raise eval_every.")
