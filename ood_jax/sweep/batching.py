"""The functions that a sweep compiles: a run, vmapped over the trials and rows of one device."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ood_jax.sweep.experiment import (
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

# What training up to an evaluation gives: the packed state, the metrics, the conclusions (zeros
# before the last step), whether the run diverged, and its unrecorded values. A run with one
# evaluation carries no state.
Interval = tuple[list[Array], Metrics, Metrics, Array, Metrics]


def sharing_data(program: Program, width: int) -> Callable[..., Interval]:
    """One interval of a chunk. The trials of a row share its seed and its data."""

    def chunk(experiments: Any, seeds: Array, *others: Any) -> Interval:
        row = _mapped(functools.partial(_interval, program), (0, None, 0, None, None, None), width)
        rows = _mapped(row, (0, 0, 0, (None, 0), None, None), len(seeds))
        return rows(experiments, seeds, *others)

    return chunk


def copying_data(program: Program, width: int) -> Callable[..., Interval]:
    """The same as `sharing_data`, but each run gets a copy of its seed and its data."""
    is_generated = program.family.is_generated

    def chunk(experiments: Any, seeds: Array, saved: Any, parts: Any, *span: Array) -> Interval:
        shared, own = parts
        if not is_generated:
            shared, own = None, jax.tree.map(lambda a: jax.lax.broadcast(a, seeds.shape), shared)
        seeds, own = jax.tree.map(lambda a: jnp.repeat(a[:, None], width, axis=1), (seeds, own))

        def lane(experiment: Experiment, seed: Array, state: Any, data: Any) -> Interval:
            parts = (shared, data) if is_generated else (data, None)
            return _interval(program, experiment, seed, state, parts, *span)

        return jax.vmap(jax.vmap(lane))(experiments, seeds, saved, own)

    return chunk


def generated(family: Family, shared: Any, generator: Any, seed: Array) -> list[Array]:
    """The leaves of a row's own part of the data."""
    source = SharedData(shared, generator) if isinstance(family.example, SharedData) else generator
    data = generate(_retyped(source, family.shapes), jax.random.key(seed))
    return [_strongly_typed(leaf) for leaf in jax.tree.leaves(family.divide(data)[1])]


def carried_shapes(program: Program) -> list[jax.ShapeDtypeStruct]:
    """The arrays that one run carries from an interval to the next."""
    is_carried = len(program.example.evaluation_steps) > 1
    return jax.eval_shape(_pack, program.state_shapes) if is_carried else []


def _pack(state: State) -> list[Array]:
    """A state as plain arrays, which NumPy and a checkpoint can hold."""
    return [
        jax.random.key_data(leaf) if _is_key(leaf) else _strongly_typed(leaf)
        for leaf in map(jnp.asarray, jax.tree.leaves(state))
    ]


def _unpack(arrays: list[Array], like: State) -> State:
    def restore(array: Array, leaf: Any) -> Array:
        is_key = _is_key(jnp.asarray(leaf))
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf)) if is_key else array

    return jax.tree.map(restore, jax.tree.unflatten(jax.tree.structure(like), arrays), like)


def _is_key(leaf: Array | jax.ShapeDtypeStruct) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _strongly_typed(leaf: Any) -> Array:
    leaf = jnp.asarray(leaf)
    return leaf if _is_key(leaf) else jax.lax.convert_element_type(leaf, leaf.dtype)


def _retyped(tree: Any, shapes: Any) -> Any:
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


def _interval(
    program: Program,
    experiment: Experiment,
    seed: Array,
    saved: list[Array],
    parts: tuple[Any, Any],
    start: Any,
    stop: Any,
) -> Interval:
    """One interval of one run, whose data is in a shared part and its row's own."""
    key, shapes = jax.random.key(seed), program.state_shapes
    experiment = _retyped(experiment, shapes_of(program.example))
    data = _retyped(program.family.join(*parts), program.family.data_shapes)
    is_whole_run = len(experiment.evaluation_steps) == 1
    fresh = initial_state(experiment, key, data)
    if is_whole_run:
        # What all trials share, such as a step count, then stays one value under vmap.
        state, start, stop = fresh, 0, experiment.steps
    else:
        # `fresh` lends only its structure, so XLA drops it. That of `shapes` is from an ended
        # trace, and a static field, such as a TrainState's optimiser, may hold a traced value.
        packed = jax.lax.cond(
            start == 0,
            lambda: _pack(_retyped(initial_state(experiment, key, data), shapes)),
            lambda: saved,
        )
        state = _retyped(_unpack(packed, like=fresh), shapes)
    state, metrics, unrecorded = run_interval(
        experiment, key, state, data, start, stop, program.is_observed
    )
    arrays = _pack(state)
    last = _if_last(
        stop == experiment.steps, lambda: conclusions(experiment, key, state, data, metrics)
    )
    # An infinity in the state may be meant, as in a best loss so far.
    faults = [jnp.isnan(array).any() for array in arrays]
    faults += [~jnp.isfinite(metric).all() for metric in (metrics | last).values()]
    return [] if is_whole_run else arrays, metrics, last, jnp.array(faults, bool).any(), unrecorded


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
