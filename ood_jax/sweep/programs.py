"""The functions that a sweep compiles: a run, vmapped over trials and rows, and split by device."""

import concurrent.futures
import dataclasses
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
    State,
    generate,
    initial_state,
    key_shape,
    run_interval,
)
from ood_jax.sweep.lapack import lower_for_cpu
from ood_jax.sweep.layout import Layout
from ood_jax.sweep.plan import Family, Program

BY_ROW, EVERYWHERE = PartitionSpec("rows"), PartitionSpec()

# XLA stops at 256-bit vectors unless asked. Processors without wider ones are not affected.
_CPU_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}


def state_shapes(experiment: Experiment, data: Data) -> State:
    """The shapes of one run's state, given those of its data."""
    # A new function each time, so that JAX keeps no trace of code whose globals may change.
    return jax.eval_shape(lambda *given: initial_state(*given), experiment, key_shape(), data)


def size_in_bytes(shapes: Any) -> int:
    """The bytes of all leaves."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def _pack(state: State) -> list[Array]:
    """A state as plain arrays, which NumPy and a checkpoint can hold."""
    return [
        jax.random.key_data(leaf) if _is_key(leaf) else leaf
        for leaf in map(jnp.asarray, jax.tree.leaves(state))
    ]


def _unpack(arrays: list[Array], like: State) -> State:
    def restore(array: Array, leaf: Any) -> Array:
        is_key = _is_key(jnp.asarray(leaf))
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf)) if is_key else array

    return jax.tree.map(restore, jax.tree.unflatten(jax.tree.structure(like), arrays), like)


def _is_key(leaf: Array) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _interval(
    experiment: Experiment, seed: Array, saved: list[Array], data: Data, start: Any, stop: Any
) -> tuple[list[Array], Metrics, Array]:
    """One interval of one run: its packed state, its metrics, and whether it has diverged."""
    key = jax.random.key(seed)
    is_whole_run = len(experiment.evaluation_steps) == 1
    fresh = initial_state(experiment, key, data)
    if is_whole_run:
        # What all trials share, such as a step count, then stays one value under vmap.
        state, start, stop = fresh, 0, experiment.steps
    else:
        # `fresh` lends only its structure here, so XLA drops it.
        packed = jax.lax.cond(
            start == 0, lambda: _pack(initial_state(experiment, key, data)), lambda: saved
        )
        state = _unpack(packed, like=fresh)
    state, metrics = run_interval(experiment, key, state, data, start, stop)
    arrays = _pack(state)
    # An infinity in the state may be meant, as in a best loss so far.
    faults = [jnp.isnan(array).any() for array in arrays]
    faults += [~jnp.isfinite(metric).all() for metric in metrics.values()]
    return [] if is_whole_run else arrays, metrics, jnp.array(faults, bool).any()


def chunk_function(width: int, data_by_row: bool) -> Any:
    """One interval of a chunk. The trials of a row share its seed and one copy of its data."""
    row = jax.vmap(_interval, (0, None, 0, None, None, None), axis_size=width)
    return jax.vmap(row, (0, 0, 0, 0 if data_by_row else None, None, None))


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
        generator = None
        if family.is_generated:
            rows = jax.vmap(lambda source, seed: generate(source, jax.random.key(seed)))
            sources = _placed(family.example, mesh, layout.rows)
            generator = Executable(self._compile(rows, mesh, (sources, seeds)))
            data = _placed(family.data_shapes, mesh, layout.rows)
        else:
            data = _placed(family.data_shapes, mesh)

        programs = {}
        for program, width in layout.widths.items():
            experiment = _placed(program.example, mesh, layout.rows, width)
            leaves, treedef = jax.tree.flatten((experiment, seeds, data))
            # Families whose data has the same shapes share their programs.
            if (key := (treedef, width, *leaves)) not in self._programs:
                state = _placed(self._carried(family, program), mesh, layout.rows, width)
                step = _placed(np.int32(0), mesh)
                arguments = experiment, seeds, state, data, step, step
                chunk = chunk_function(width, family.is_generated)
                compiling = self._compile(chunk, mesh, arguments, donate_argnums=2)
                self._programs[key] = Executable(compiling, state)
            programs[program] = self._programs[key]
            self._on_traced()
        return Job(family, layout, mesh, generator, programs)

    def _carried(self, family: Family, program: Program) -> list[Any]:
        """The shapes of what a run carries from one interval to the next."""
        if len(program.example.evaluation_steps) == 1:
            return []
        return jax.eval_shape(_pack, state_shapes(program.example, family.data_shapes))

    def _compile(self, function: Any, mesh: Mesh, arguments: tuple[Any, ...], **jit: Any) -> Any:
        specs = jax.tree.map(lambda shape: shape.sharding.spec, arguments)
        split = jax.shard_map(
            function, mesh=mesh, in_specs=specs, out_specs=BY_ROW, check_vma=False
        )
        # Left to XLA, an empty output comes back unsplit, and the next call refuses it.
        by_row = NamedSharding(mesh, BY_ROW)
        traced = jax.jit(split, out_shardings=by_row, **jit).trace(*arguments)
        if mesh.devices.flat[0].platform == "cpu":
            return self._pool.submit(lower_for_cpu(traced).compile, _CPU_OPTIONS)
        return self._pool.submit(traced.lower().compile)


def _placed(tree: Any, mesh: Mesh, *leading: int) -> Any:
    """The tree's shapes: with leading axes and split by row, or as they are on every device."""
    sharding = NamedSharding(mesh, BY_ROW if leading else EVERYWHERE)
    return jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((*leading, *leaf.shape), leaf.dtype, sharding=sharding),
        jax.eval_shape(lambda same: same, tree),
    )
