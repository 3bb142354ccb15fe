"""The functions that a sweep compiles: a run, vmapped over trials and rows, and split by device."""

import concurrent.futures
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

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
from ood_jax.sweep.layout import Layout
from ood_jax.sweep.lowering import BY_ROW, EVERYWHERE, lower
from ood_jax.sweep.plan import Family, Program
from ood_jax.sweep.signature import shapes_key


def size_in_bytes(shapes: Any) -> int:
    """The bytes of all leaves."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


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
    shapes: tuple[Experiment, Data, State],
    experiment: Experiment,
    seed: Array,
    saved: list[Array],
    data: Data,
    start: Any,
    stop: Any,
) -> tuple[list[Array], Metrics, Metrics, Array]:
    """One interval of a run: its packed state, metrics and conclusions, and whether it diverged."""
    key, (experiment, data) = jax.random.key(seed), _retyped((experiment, data), shapes[:2])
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
            lambda: _pack(_retyped(initial_state(experiment, key, data), shapes[2])),
            lambda: saved,
        )
        state = _retyped(_unpack(packed, like=fresh), shapes[2])
    state, metrics = run_interval(experiment, key, state, data, start, stop)
    arrays = _pack(state)
    last = _if_last(
        stop == experiment.steps, lambda: conclusions(experiment, key, state, data, metrics)
    )
    # An infinity in the state may be meant, as in a best loss so far.
    faults = [jnp.isnan(array).any() for array in arrays]
    faults += [~jnp.isfinite(metric).all() for metric in (metrics | last).values()]
    return [] if is_whole_run else arrays, metrics, last, jnp.array(faults, bool).any()


def _if_last(is_last: Any, compute: Callable[[], Metrics]) -> Metrics:
    """Zeros before the last step. A chunk's runs are at one step, so vmap keeps the branch."""
    if is_last is True:
        return compute()
    traced_once = jax.jit(compute)
    zeros = jax.tree.map(jnp.zeros_like, traced_once.eval_shape())
    return jax.lax.cond(is_last, traced_once, lambda: zeros) if zeros else {}


def _chunk_function(
    family: Family, shapes: tuple[Experiment, Data, State], width: int, copies: bool = False
) -> Any:
    """One interval of a chunk. The trials of a row share its seed and its data, unless `copies`."""

    def one(experiment: Experiment, seed: Array, saved: Any, parts: Any, *span: Array) -> Any:
        return _interval(shapes, experiment, seed, saved, family.join(*parts), *span)

    def with_copies(experiments: Any, seeds: Array, saved: Any, parts: Any, *span: Array) -> Any:
        shared, own = parts
        if not family.is_generated:
            shared, own = None, jax.tree.map(lambda a: jax.lax.broadcast(a, seeds.shape), shared)
        seeds, own = jax.tree.map(lambda a: jnp.repeat(a[:, None], width, axis=1), (seeds, own))

        def lane(experiment: Experiment, seed: Array, state: Any, data: Any) -> Any:
            parts = (shared, data) if family.is_generated else (data, None)
            return one(experiment, seed, state, parts, *span)

        return jax.vmap(jax.vmap(lane))(experiments, seeds, saved, own)

    def sharing(experiments: Any, seeds: Array, *others: Any) -> Any:
        row = _mapped(one, (0, None, 0, None, None, None), width)
        return _mapped(row, (0, 0, 0, (None, 0), None, None), len(seeds))(
            experiments, seeds, *others
        )

    return with_copies if copies else sharing


def _mapped(function: Callable[..., Any], axes: tuple[Any, ...], size: int) -> Any:
    """`vmap`, or for one element a plain call, as batching a loop costs more than tracing it."""

    def first(axis: int | None, part: Any) -> Any:
        return part if axis is None else jax.tree.map(lambda leaf: leaf[0], part)

    def alone(*arguments: Any) -> Any:
        firsts = jax.tree.map(first, axes, arguments, is_leaf=lambda axis: axis is None)
        return jax.tree.map(lambda leaf: leaf[None], function(*firsts))

    return alone if size == 1 else jax.vmap(function, axes, axis_size=size)


def _generated(family: Family, shared: Any, generator: Any, seed: Array) -> list[Array]:
    """The leaves of a row's own part of the data."""
    source = SharedData(shared, generator) if isinstance(family.example, SharedData) else generator
    data = generate(_retyped(source, family.shapes), jax.random.key(seed))
    return [_strongly_typed(leaf) for leaf in jax.tree.leaves(family.divide(data)[1])]


@dataclasses.dataclass(frozen=True)
class Executable:
    """A program that is being compiled, and the shapes of the state that it carries."""

    compiling: "concurrent.futures.Future[Any]"
    state: list[jax.ShapeDtypeStruct] = dataclasses.field(default_factory=list)

    def __call__(self, *arguments: Any) -> Any:
        return self.compiling.result()(*arguments)

    @property
    def bytes_per_device(self) -> int:
        use = self.compiling.result().memory_analysis()
        if use is None:
            return 0
        kept = use.argument_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes
        return kept + use.temp_size_in_bytes


@dataclasses.dataclass(frozen=True)
class Job:
    """A family's remaining work, ready to run."""

    family: Family
    layout: Layout
    mesh: Mesh
    generator: Executable | None
    programs: dict[Program, Executable]

    @property
    def executables(self) -> list[Executable]:
        return [*self.programs.values(), *([self.generator] if self.generator else [])]

    def generate(self, shared: Any, generators: Any, seeds: np.ndarray) -> Data:
        """The rows' own parts of the data."""
        assert self.generator
        structure = jax.tree.structure(self.family.divide(self.family.data_shapes)[1])
        return jax.tree.unflatten(structure, self.generator(shared, *self.put((generators, seeds))))

    def put(self, tree: Any, spec: PartitionSpec = BY_ROW) -> Any:
        """Moves arrays to the devices."""
        return jax.device_put(tree, NamedSharding(self.mesh, spec))


class Compiler:
    """Traces on the calling thread, where JAX's settings live, and compiles on the pool's."""

    def __init__(self, pool: concurrent.futures.Executor, on_traced: Callable[[], object]) -> None:
        self._pool = pool
        self._programs: dict[Any, Executable] = {}
        self._on_traced = on_traced

    def job(self, family: Family, layout: Layout) -> Job:
        """Starts compiling what the layout needs."""
        mesh = Mesh(np.array(jax.local_devices()[: layout.devices]), ("rows",))
        seeds = _placed(jax.ShapeDtypeStruct((), np.uint32), mesh, layout.rows)
        shared, own = family.divide(family.data_shapes)
        data = _placed(shared, mesh), _placed(own, mesh, layout.rows)
        generator = None
        if family.is_generated:
            rows = jax.vmap(functools.partial(_generated, family), (None, 0, 0))
            sources = _placed(family.divide(family.example)[1], mesh, layout.rows)
            key = mesh.size, shapes_key(seeds, family.shapes)
            compiling = lower(rows, (data[0], sources, seeds), mesh, key=key)
            generator = Executable(self._pool.submit(compiling))

        programs = {}
        # The most intricate first, so that it compiles while the others are traced.
        arrays = {p: len(jax.tree.leaves(family.state_shapes(p))) for p in layout.widths}
        for program in sorted(arrays, key=arrays.__getitem__, reverse=True):
            width = layout.widths[program]
            experiment = _placed(program.example, mesh, layout.rows, width)
            one_run = shapes_of(program.example), family.data_shapes
            # Families whose data has the same shapes share their programs.
            key = mesh.size, shapes_key(experiment, seeds, data, one_run)
            if key not in self._programs:
                shapes = *one_run, family.state_shapes(program)
                is_carried = len(program.example.evaluation_steps) > 1
                carried = jax.eval_shape(_pack, shapes[2]) if is_carried else []
                state = _placed(carried, mesh, layout.rows, width)
                step = _placed(np.int32(0), mesh)
                chunk = functools.partial(_chunk_function, family, shapes, width)
                lower_chunk = functools.partial(
                    lower,
                    arguments=(experiment, seeds, state, data, step, step),
                    mesh=mesh,
                    key=key,
                    donated=(2,),
                    is_batched=layout.runs_per_device > 1,
                )
                try:
                    compiling = lower_chunk(chunk())
                except NotImplementedError:
                    # Inside shard_map, JAX cannot vmap the gradient of a grouped convolution over
                    # one operand alone. Any other error comes again.
                    compiling = lower_chunk(chunk(copies=True))
                self._programs[key] = Executable(self._pool.submit(compiling), state)
            programs[program] = self._programs[key]
            self._on_traced()
        return Job(family, layout, mesh, generator, programs)


def _placed(tree: Any, mesh: Mesh, *leading: int) -> Any:
    """The tree's shapes: with leading axes and split by row, or as they are on every device."""
    sharding = NamedSharding(mesh, BY_ROW if leading else EVERYWHERE)
    return jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((*leading, *leaf.shape), leaf.dtype, sharding=sharding),
        shapes_of(tree),
    )
