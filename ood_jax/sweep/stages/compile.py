"""Stage 4: compiles each layout for its devices, and shrinks it until it fits in memory."""

import functools
import os
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ood_jax.progress import progress_bar
from ood_jax.sweep import batching
from ood_jax.sweep.experiment import shapes_of
from ood_jax.sweep.groups import Family, Program
from ood_jax.sweep.signature import shapes_key
from ood_jax.sweep.stages.plan import Planned, Work
from ood_jax.sweep.stages.size import Layout, Limits, Sized, shrink, size_in_bytes

BY_ROW, EVERYWHERE = PartitionSpec("rows"), PartitionSpec()

Executable = Future[jax.stages.Compiled]


class Job(NamedTuple):
    """A family's remaining work, with what generates its data and what trains on that."""

    family: Family
    layout: Layout
    mesh: Mesh
    generator: Executable | None
    programs: dict[Program, Executable]

    @property
    def executables(self) -> list[Executable]:
        return [*self.programs.values(), *([self.generator] if self.generator else [])]

    @property
    def bytes_needed(self) -> int:
        """What the largest program needs of one memory. CPU devices share theirs."""
        per_device = max(_bytes_used(executable.result()) for executable in self.executables)
        # Each run's best unrecorded values wait on the host, whose memory this bounds too.
        held = (executable.result().out_info[-1] for executable in self.programs.values())
        per_device += max(map(size_in_bytes, held)) // self.mesh.size
        return per_device * (self.mesh.size if self.mesh.devices[0].platform == "cpu" else 1)

    def put(self, tree: Any, spec: PartitionSpec = BY_ROW) -> Any:
        """Moves arrays to the devices."""
        return jax.device_put(tree, NamedSharding(self.mesh, spec))


class Compiled(NamedTuple):
    """A job for each family, ready to run."""

    planned: Planned
    jobs: list[Job]


def compile_jobs(sized: Sized, progress: bool = False) -> Compiled:
    """Compiles every job, so that whatever cannot fit is refused before anything trains."""
    planned, limits, layouts = sized
    count = sum(len(layout.widths) for layout in layouts.values())
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
    try:
        with (
            planned.identified.tracing(),
            progress_bar("Compiling", count, "programs", progress) as bar,
        ):
            compiler = _Compiler(limits, pool, lambda: bar.update(min(1, count - bar.n)))
            jobs = [compiler.start(family, layout) for family, layout in layouts.items()]
            return Compiled(planned, [compiler.fit(job, planned.work[job.family]) for job in jobs])
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class _Compiler:
    """Traces on the calling thread, where JAX's settings live, and compiles on the pool's."""

    def __init__(self, limits: Limits, pool: ThreadPoolExecutor, on_traced: Callable) -> None:
        self._limits = limits
        self._pool = pool
        self._on_traced = on_traced
        self._programs: dict[Hashable, Executable] = {}

    def start(self, family: Family, layout: Layout) -> Job:
        """Starts compiling what the layout needs."""
        mesh = Mesh(np.array(self._limits.devices[: layout.devices]), ("rows",))
        seeds, step = _placed(np.uint32(0), mesh, layout.rows), _placed(np.int32(0), mesh)
        shared, own = family.divide(family.data_shapes)
        data = _placed(shared, mesh), _placed(own, mesh, layout.rows)
        generator = None
        if family.is_generated:
            sources = _placed(family.divide(family.example)[1], mesh, layout.rows)
            rows = jax.vmap(functools.partial(batching.generated, family), (None, 0, 0))
            key: Hashable = mesh.size, shapes_key(seeds, family.shapes)
            generator = self._submit((data[0], sources, seeds), mesh, key, rows)

        programs = {}
        # The most intricate first, so that it compiles while the others are traced.
        for program in sorted(layout.widths, key=lambda p: -len(jax.tree.leaves(p.state_shapes))):
            width = layout.widths[program]
            one_run = shapes_of(program.example), family.data_shapes
            # Families whose data has the same shapes share their programs.
            key = mesh.size, width, shapes_key(seeds, data, one_run), program.is_observed
            if key not in self._programs:
                experiments = _placed(program.example, mesh, layout.rows, width)
                states = _placed(batching.carried_shapes(program), mesh, layout.rows, width)
                arguments = experiments, seeds, states, data, step, step
                submit = functools.partial(self._submit, arguments, mesh, key, donated=2)
                try:
                    self._programs[key] = submit(batching.sharing_data(program, width))
                except NotImplementedError:
                    # Inside shard_map, JAX cannot vmap the gradient of a grouped convolution over
                    # one operand alone. Any other error comes again.
                    self._programs[key] = submit(batching.copying_data(program, width))
            programs[program] = self._programs[key]
            self._on_traced()
        return Job(family, layout, mesh, generator, programs)

    def fit(self, job: Job, work: Work) -> Job:
        """The job, or a smaller one if the compiler finds it over the budget."""
        while (needed := self._measure(job)) > self._limits.budget:
            job = self.start(job.family, shrink(job.layout, work, self._limits, needed))
        return job

    def _measure(self, job: Job) -> int:
        try:
            return job.bytes_needed
        except jax.errors.JaxRuntimeError as error:
            # An accelerator's compiler may refuse a program that is too large instead of sizing it.
            if "RESOURCE_EXHAUSTED" not in str(error) or job.layout.runs_per_device == 1:
                raise
            return 4 * self._limits.budget

    def _submit(
        self, arguments: tuple, mesh: Mesh, key: Hashable, function: Callable, donated: Any = ()
    ) -> Executable:
        """Compiles a function of one device's rows for all devices. Its outputs are by row."""
        # Left to XLA, an empty output comes back unsplit, and the next call refuses it.
        by_row = NamedSharding(mesh, BY_ROW)
        split = _split(function, arguments, mesh)
        jit = functools.partial(jax.jit, out_shardings=by_row, donate_argnums=donated)
        if not self._limits.on_cpu:
            return self._pool.submit(jit(split).lower(*arguments).compile)
        from ood_jax.sweep import cpu  # An accelerator never depends on JAX's private names.

        traced = jit(cpu.cached(split, arguments, by_row, key)).trace(*arguments)
        return self._pool.submit(cpu.lower(traced).compile, cpu.COMPILER_OPTIONS)


def _split(function: Callable[..., Any], arguments: tuple[Any, ...], mesh: Mesh) -> Any:
    specs = jax.tree.map(lambda shape: shape.sharding.spec, arguments)

    # jaxlib 0.11.2 crashes on an empty input to shard_map. So empty arguments are made anew inside
    # it, and `jit` keeps the function's constants from becoming inputs.
    def or_empty(shape: Any, array: Array | None) -> Array:
        own_shape = shape.sharding.shard_shape(shape.shape)
        return jnp.zeros(own_shape, shape.dtype) if array is None else array

    @functools.partial(jax.shard_map, mesh=mesh, in_specs=specs, out_specs=BY_ROW, check_vma=False)
    def on_device(*given: Any) -> Any:
        return jax.jit(function)(*jax.tree.map(or_empty, arguments, given))

    def split(*given: Any) -> Any:
        return on_device(*jax.tree.map(lambda array: array if array.size else None, given))

    return split


def _placed(tree: Any, mesh: Mesh, *leading: int) -> Any:
    """The tree's shapes: with leading axes and split by row, or as they are on every device."""
    sharding = NamedSharding(mesh, BY_ROW if leading else EVERYWHERE)
    return jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((*leading, *leaf.shape), leaf.dtype, sharding=sharding),
        shapes_of(tree),
    )


def _bytes_used(executable: jax.stages.Compiled) -> int:
    if (use := executable.memory_analysis()) is None:
        return 0
    kept = use.argument_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes
    return kept + use.temp_size_in_bytes
