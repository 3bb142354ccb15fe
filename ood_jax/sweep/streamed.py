"""One streamed run as the functions that a sweep compiles, each of which reads one window.

A window holds the rows of a few steps, or of a few blocks of an evaluation. The functions have the
arguments and results of a `batching.Lane`. A row's own part of the data comes with its windows.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core
from jax.interpreters import partial_eval

from ood_jax.errors import InputError
from ood_jax.on_disk import OnDisk
from ood_jax.ops.precision import full_precision
from ood_jax.sweep import batching
from ood_jax.sweep.experiment import (
    BLOCKS_SCOPE,
    STEPS_SCOPE,
    Data,
    State,
    divided,
    evaluation_key,
    initial_state,
    shapes_of,
    training_key,
)
from ood_jax.sweep.groups import Program
from ood_jax.sweep.streaming import Opened, StreamingExperiment
from ood_jax.window import Window

# For each array on disk, the positions of a window's rows, [W], and those rows, [W, ...].
Windows = list[tuple[Array, Array]]
_MOST_AT_ONCE = 1024


class Reads(NamedTuple):
    """The positions that a run reads, with an entry in each list for each array on disk.

    Attributes:
        init: Those of `init`, [I].
        steps: Those of K steps in a row, [K, B].
        opening: Those of `review` and `open_evaluation`, [M].
        blocks: Those of J blocks in a row, [J, S].
        block_count: How many blocks the evaluation has.
    """

    init: list[Any]
    steps: list[Any]
    opening: list[Any]
    blocks: list[Any]
    block_count: Any


def reads(
    program: Program, window_bytes: int, seed: Array, parts: Any, first: Array, stop: Array
) -> Reads:
    """What the steps and blocks from number `first` read, as many as fill a window, and what the
    evaluation at the step `stop` reads.
    """
    shapes = shapes_of(program.example), batching.packed_shapes(program)
    blanks = jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), (*shapes, jnp.int8(0)))
    known = jax.tree.leaves((seed, parts, stop))
    closed, one = jax.make_jaxpr(functools.partial(_recorded, program), return_shape=True)(
        *blanks, seed, parts, stop, first
    )
    # Without its dead code, the trace is a few operations that find the positions.
    count = len(jax.tree.leaves(blanks))
    keep = [False] * count + [True] * (len(known) + 1)
    jaxpr, is_used = partial_eval.dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), keep)
    if any(is_used[:count]):
        raise InputError(
            f"{type(program.example).__name__} cannot be streamed, since the rows that it reads "
            "depend on its state, its sums, a traced field or other streamed rows."
        )
    positions = core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, closed.consts))

    def at(number: Array) -> Reads:
        return jax.tree.unflatten(jax.tree.structure(one), positions(*known, number))

    def several(name: str, most: int) -> list[Array]:
        pairs = zip(getattr(one, name), program.family.on_disk, strict=True)
        each = sum(rows.size * source.nbytes // len(source) for rows, source in pairs)
        numbers = first + jnp.arange(max(min(window_bytes // (each + 1), most, _MOST_AT_ONCE), 1))
        return jax.vmap(lambda number: getattr(at(number), name))(numbers)

    steps = several("steps", program.example.evaluation_steps[0])
    most_blocks = len(program.family.on_disk[0]) // max(one.blocks[0].size, 1) + 1
    return at(first)._replace(steps=steps, blocks=several("blocks", most_blocks))


@full_precision()
def train(
    program: Program, experiment: Any, seed: Array, saved: Any, parts: Any, start: Any, stop: Any
) -> tuple[list[Array]]:
    """The packed state after these steps. The window from step 0 has the rows of `init` too."""
    experiment, key, data = _run(program, experiment, seed, parts)
    state = batching.resumed(program, experiment, key, data, saved, start)
    with jax.named_scope(STEPS_SCOPE):
        return (batching.pack(experiment.advance(training_key(key), state, data, start, stop)),)


@full_precision()
def open_evaluation(
    program: Program, experiment: Any, seed: Array, saved: Any, parts: Any, _: Any, stop: Any
) -> tuple[list[Array], Any]:
    """The packed state after its review, and the evaluation's fixed values and first sums."""
    experiment, key, data = _run(program, experiment, seed, parts)
    state = _state(program, experiment, key, data, saved)
    state, (fixed, sums, _) = _opened(experiment, evaluation_key(key, stop), state, data)
    return batching.pack(state), jax.tree.map(batching.strongly_typed, (fixed, sums))


@full_precision()
def evaluate_blocks(
    program: Program, experiment: Any, seed: Array, opened: Any, parts: Any, start: Any, stop: Any
) -> tuple[Any]:
    """The evaluation with these blocks added."""
    experiment, _, data = _run(program, experiment, seed, parts)
    fixed, sums = opened
    with jax.named_scope(BLOCKS_SCOPE):
        sums = jax.lax.fori_loop(
            start, stop, lambda at, old: experiment.evaluate_block(fixed, old, data, at), sums
        )
    return ((fixed, sums),)


@full_precision()
def close_evaluation(
    program: Program, experiment: Any, seed: Array, both: Any, parts: Any, _: Any, stop: Any
) -> tuple[Any, ...]:
    """From the packed state and the finished evaluation: those two, and an interval's results."""
    experiment, key, data = _run(program, experiment, seed, parts)
    saved, (fixed, sums) = both
    # No window is at hand, and the state of step 0 only lends its structure.
    blank = _data(program, parts[0], parts[1][0], lambda source: _blank(source, jnp.int8(0), []))
    state = _state(program, experiment, key, blank, saved)
    evaluated = divided(experiment.close_evaluation(fixed, sums, data), program.is_observed)
    return both, *batching.outcome(experiment, key, state, data, stop, *evaluated)[1:]


@full_precision()
def _recorded(
    program: Program,
    experiment: Any,
    saved: Any,
    unknown: Array,
    seed: Array,
    parts: Any,
    stop: Array,
    number: Array,
) -> Reads:
    """The `Reads` of one step and one block, from the calls that will do the reading."""
    sources, key = program.family.on_disk, jax.random.key(seed)
    experiment = batching.retyped(experiment, shapes_of(program.example))
    shared, own = parts

    def watching(call: Callable[[Data], Any]) -> tuple[Any, list[Array]]:
        taken: dict[int, list[Array]] = {id(source): [] for source in sources}
        result = call(_data(program, shared, own, lambda s: _blank(s, unknown, taken[id(s)])))
        return result, [jnp.concatenate([jnp.zeros(0, int), *rows]) for rows in taken.values()]

    fresh, init = watching(lambda data: initial_state(experiment, key, data))
    state = batching.retyped(batching.unpack(saved, like=fresh), program.state_shapes)
    step_key = jax.random.fold_in(training_key(key), number)
    _, step = watching(lambda data: experiment.step(step_key, state, data))
    (fixed, sums, count), opening = watching(
        lambda data: _opened(experiment, evaluation_key(key, stop), state, data)[1]
    )
    # Later blocks have other sums, so no position may follow from the first.
    sums = jax.tree.map(lambda leaf: jnp.where(unknown > 0, leaf, leaf), sums)
    _, block = watching(lambda data: experiment.evaluate_block(fixed, sums, data, number))
    return Reads(init, step, opening, block, jnp.asarray(count))


def _opened(
    experiment: StreamingExperiment, key: Array, state: State, data: Data
) -> tuple[State, Opened]:
    state = experiment.review(key, state, data)
    return state, experiment.open_evaluation(key, state, data)


def _blank(source: OnDisk, value: Array, taken: list[Array]) -> Window:
    """A window that notes the positions asked of it, and answers with rows of this value."""

    def stand_in(indices: Array) -> Array:
        taken.append(indices.ravel())
        return jnp.full((*indices.shape, *source.shape[1:]), value, Window(source).dtype)

    return Window(source, stand_in=stand_in)


def _run(
    program: Program, experiment: Any, seed: Array, parts: Any
) -> tuple[StreamingExperiment, Array, Data]:
    """A lane's experiment, its key, and its data with any windows."""
    shared, (own, windows) = parts
    held = dict(zip(map(id, program.family.on_disk), windows, strict=bool(windows)))
    data = _data(program, shared, own, lambda source: Window(source, *held.get(id(source), ())))
    experiment = batching.retyped(experiment, shapes_of(program.example))
    return cast(StreamingExperiment, experiment), jax.random.key(seed), data


def _data(program: Program, shared: Any, own: Any, window: Callable[[OnDisk], Window]) -> Data:
    family = program.family
    own = batching.retyped(own, family.divide(family.data_shapes)[1])
    return family.join(batching.with_windows(family, shared, window), own)


def _state(program: Program, experiment: Any, key: Array, data: Data, saved: Any) -> State:
    fresh = initial_state(experiment, key, data)
    return batching.retyped(batching.unpack(saved, like=fresh), program.state_shapes)
