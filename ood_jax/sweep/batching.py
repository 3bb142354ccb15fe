"""The functions that a sweep compiles: a run, mapped over the trials and rows of one device."""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ood_jax.on_disk import OnDisk
from ood_jax.sweep.experiment import (
    Data,
    Experiment,
    Metrics,
    SharedData,
    State,
    conclusions,
    generate,
    initial_state,
    run_interval,
    shapes_of,
)
from ood_jax.sweep.groups import Family, Program
from ood_jax.window import Window

# What training up to an evaluation gives: the packed state, the metrics, the conclusions (zeros
# before the last step), whether the run diverged, and its unrecorded values. A run with one
# evaluation carries no state.
Interval = tuple[list[Array], Metrics, Metrics, Array, Metrics]
# One run's part in a call. From (experiment, seed, carried, (shared, own), start, stop) it gives
# what is carried anew, and then any other results.
Lane = Callable[..., tuple[Any, ...]]
_MOST_JOINED = 2**16


def over_chunk(program: Program, lane: Lane, width: int) -> Lane:
    """The lane for every run of a chunk. The trials of a row share its seed and its data."""

    def at_once(experiments: Any, seeds: Array, *others: Any) -> Any:
        row = _mapped(functools.partial(lane, program), (0, None, 0, None, None, None), width)
        rows = _mapped(row, (0, 0, 0, (None, 0), None, None), len(seeds))
        return rows(experiments, seeds, *others)

    def in_turn(experiments: Any, seeds: Array, carried: Any, parts: Any, *span: Array) -> Any:
        if len(seeds) * width == 1:
            return at_once(experiments, seeds, carried, parts, *span)

        def turn(carried: Any, place: tuple[Array, Array]) -> tuple[Any, Any]:
            experiment, old = jax.tree.map(lambda leaf: leaf[place], (experiments, carried))
            seed, own = jax.tree.map(lambda leaf: leaf[place[0]], (seeds, parts[1]))
            new, *results = lane(program, experiment, seed, old, (parts[0], own), *span)
            return jax.tree.map(lambda leaf, one: leaf.at[place].set(one), carried, new), results

        carried, results = jax.lax.scan(
            turn, carried, divmod(jnp.arange(len(seeds) * width), width)
        )
        shape = len(seeds), width
        return carried, *jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), results)

    # Under vmap, each run's kernels would be a group of one large convolution. On a GPU its
    # gradients then lose cuDNN's backward kernels, and all runs' activations are held at once.
    return in_turn if program.takes_turns else at_once


def generated(family: Family, shared: Any, generator: Any, seed: Array) -> list[Array]:
    """The leaves of a row's own part of the data."""
    source = retyped(generator, family.divide(family.shapes)[1])
    if isinstance(family.example, SharedData):
        source = SharedData(with_windows(family, shared, Window), source)
    data = generate(source, jax.random.key(seed))
    return [strongly_typed(leaf) for leaf in jax.tree.leaves(family.divide(data)[1])]


def with_windows(family: Family, shared: Any, window: Callable[[OnDisk], Window]) -> Any:
    """The shared part of the data, with a window wherever a streamed array has left None."""
    return jax.tree.map(
        lambda leaf, shape, given: window(leaf) if given is None else retyped(given, shape),
        family.divide(family.example)[0],
        family.divide(family.shapes)[0],
        shared,
    )


def packed_shapes(program: Program) -> list[jax.ShapeDtypeStruct]:
    """The arrays in which one run carries its state from a call to the next."""
    return jax.eval_shape(pack, program.state_shapes)


def pack(state: State) -> list[Array]:
    """A state as plain arrays, which NumPy and a checkpoint can hold."""
    return [
        jax.random.key_data(leaf) if _is_key(leaf) else strongly_typed(leaf)
        for leaf in map(jnp.asarray, jax.tree.leaves(state))
    ]


def unpack(arrays: list[Array], like: State) -> State:
    """The state that `pack` made these arrays of."""

    def restore(array: Array, leaf: Any) -> Array:
        is_key = _is_key(jnp.asarray(leaf))
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf)) if is_key else array

    return jax.tree.map(restore, jax.tree.unflatten(jax.tree.structure(like), arrays), like)


def _is_key(leaf: Array | jax.ShapeDtypeStruct) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def strongly_typed(leaf: Any) -> Array:
    """An array of the type that a compiled program expects, even from a Python number."""
    leaf = jnp.asarray(leaf)
    return leaf if _is_key(leaf) else jax.lax.convert_element_type(leaf, leaf.dtype)


def retyped(tree: Any, shapes: Any) -> Any:
    """The tree with these types. Stacking made arrays of its Python numbers, which promote less."""

    def retype(leaf: Any, shape: jax.ShapeDtypeStruct) -> Array:
        if _is_key(shape):
            return leaf
        leaf = jax.lax.convert_element_type(leaf, shape.dtype)
        if not shape.weak_type:
            return leaf
        number = np.zeros((), shape.dtype).item()
        return jnp.vectorize(lambda value: jax.lax.full_like(number, value))(leaf)

    leaves = map(retype, jax.tree.leaves(tree), jax.tree.leaves(shapes))
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)


def interval(
    program: Program,
    experiment: Experiment,
    seed: Array,
    saved: list[Array],
    parts: tuple[Any, Any],
    start: Any,
    stop: Any,
) -> Interval:
    """The `Lane` of one interval, whose data is all in memory."""
    key = jax.random.key(seed)
    experiment = retyped(experiment, shapes_of(program.example))
    data = retyped(program.family.join(*parts), program.family.data_shapes)
    if program.is_whole_run:
        # What all trials share, such as a step count, then stays one value under vmap.
        state, start, stop = initial_state(experiment, key, data), 0, experiment.steps
    else:
        state = resumed(program, experiment, key, data, saved, start)
    state, *evaluated = run_interval(experiment, key, state, data, start, stop, program.is_observed)
    arrays, *results = outcome(experiment, key, state, data, stop, *evaluated)
    return cast(Interval, ([] if program.is_whole_run else arrays, *results))


def resumed(
    program: Program, experiment: Experiment, key: Array, data: Data, saved: Any, start: Any
) -> State:
    """The state that was saved, or at step 0 the first."""
    # `fresh` lends only its structure, so XLA drops it. That of `shapes` is from an ended
    # trace, and a static field, such as a TrainState's optimiser, may hold a traced value.
    fresh, shapes = initial_state(experiment, key, data), program.state_shapes
    packed = jax.lax.cond(
        start == 0,
        lambda: pack(retyped(initial_state(experiment, key, data), shapes)),
        lambda: saved,
    )
    return retyped(unpack(packed, like=fresh), shapes)


def outcome(
    experiment: Experiment,
    key: Array,
    state: State,
    data: Data,
    stop: Any,
    metrics: Metrics,
    unrecorded: Metrics,
) -> Interval:
    """What an interval gives that ended with this state and this evaluation."""
    arrays = pack(state)
    last = _if_last(
        stop == experiment.steps, lambda: conclusions(experiment, key, state, data, metrics)
    )
    return arrays, metrics, last, _has_diverged(arrays, [*(metrics | last).values()]), unrecorded


def _has_diverged(state: list[Array], metrics: list[Array]) -> Array:
    """Whether the state has a NaN, or a metric is not finite.

    An infinity in the state may be meant, as in a best loss so far. Each check is several kernels
    to compile, so the small arrays of a type share one.
    """
    faults = [jnp.zeros((), bool)]
    for arrays, is_fault in (state, jnp.isnan), (metrics, lambda values: ~jnp.isfinite(values)):
        joined: dict[Any, list[Array]] = {}
        for at, array in enumerate(arrays):
            if jnp.issubdtype(array.dtype, jnp.inexact):
                name = str(array.dtype) if array.size <= _MOST_JOINED else at
                joined.setdefault(name, []).append(array.ravel())
        faults += [is_fault(jnp.concatenate(parts)).any() for parts in joined.values()]
    return functools.reduce(jnp.logical_or, faults)


def _if_last(is_last: Any, compute: Callable[[], Metrics]) -> Metrics:
    """Zeros before the last step. A chunk's runs are at one step, so vmap keeps the branch."""
    if is_last is True:
        return compute()
    traced_once = jax.jit(compute)
    zeros = jax.tree.map(jnp.zeros_like, traced_once.eval_shape())
    return jax.lax.cond(is_last, traced_once, lambda: zeros) if zeros else {}


def _mapped(function: Callable[..., Any], axes: tuple[Any, ...], size: int) -> Any:
    """`vmap`, or for one element a plain call, as batching a loop costs more than tracing it."""

    def first(axis: int | None, part: Any) -> Any:
        return part if axis is None else jax.tree.map(lambda leaf: leaf[0], part)

    def alone(*arguments: Any) -> Any:
        firsts = jax.tree.map(first, axes, arguments, is_leaf=lambda axis: axis is None)
        return jax.tree.map(lambda leaf: leaf[None], function(*firsts))

    return alone if size == 1 else jax.vmap(function, axes, axis_size=size)
