"""Stage 4: compiles each layout for its devices, and gives less room to any program too large."""

import functools
import re
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding

from ood_jax import cpu
from ood_jax.host_memory import usable_cores
from ood_jax.ops.fusion import FUSING, SHARING
from ood_jax.ops.recomputation import RECOMPUTING
from ood_jax.ops.sharding import RUN_AXIS
from ood_jax.progress import progress_bar
from ood_jax.sweep import batching, program_cache, streamed
from ood_jax.sweep.experiment import shapes_of
from ood_jax.sweep.groups import Family, Program
from ood_jax.sweep.signature import shapes_key
from ood_jax.sweep.stages.jobs import BY_ROW, EVERYWHERE, Executable, Job, Streamed
from ood_jax.sweep.stages.plan import Planned, Work
from ood_jax.sweep.stages.size import Layout, Limits, Sized, arrange, shrink

# How a TPU's compiler says what a program that it refuses would need.
_USED = re.compile(r"Used ([\d.]+)G of")


class Compiled(NamedTuple):
    """The jobs, ready to run."""

    planned: Planned
    jobs: list[Job]


def compile_jobs(sized: Sized, progress: bool = False) -> Compiled:
    """Compiles every job, so that whatever cannot fit is refused before anything trains."""
    planned, limits, layouts = sized
    count = sum(len(layout.widths) for layout in layouts)
    pool = ThreadPoolExecutor(min(usable_cores(), 8))
    try:
        with (
            planned.identified.tracing(),
            progress_bar("Compiling", count, "programs", progress) as bar,
        ):

            def count_when_compiled(program: Executable) -> None:
                program.add_done_callback(lambda _: bar.update(min(1, count - bar.n)))

            compiler = _Compiler(limits, pool, count_when_compiled)
            jobs = [compiler.start(layout) for layout in layouts]
            fitted = (compiler.fit(job, planned.work[job.family]) for job in jobs)
            return Compiled(planned, [job for parts in fitted for job in parts])
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class _Compiler:
    """Traces on the calling thread, where JAX's settings live, and compiles on the pool's."""

    def __init__(self, limits: Limits, pool: ThreadPoolExecutor, on_submitted: Callable) -> None:
        self._limits = limits
        self._pool = pool
        self._on_submitted = on_submitted
        self._programs: dict[Hashable, Executable] = {}

    def start(self, layout: Layout) -> Job:
        """Starts compiling what the layout needs."""
        family, mesh = layout.family, self._mesh(layout.devices)
        seeds, step = _placed(np.uint32(0), mesh, layout.rows), _placed(np.int32(0), mesh)
        shared, own = family.divide(family.data_shapes)
        shared = family.without_disk(shared) if layout.streams else shared
        data = _placed(shared, mesh), _placed(own, mesh, layout.rows)
        generator = self._generator(family, layout, mesh, seeds, data[0])

        programs, streams = {}, {}
        # The most intricate first, so that it compiles while the others are traced.
        for program in sorted(layout.widths, key=lambda p: -len(jax.tree.leaves(p.state_shapes))):
            width = layout.widths[program]
            is_carried = layout.streams or not program.is_whole_run
            one_run = program.example, batching.packed_shapes(program) if is_carried else []
            experiments, states = _placed(one_run, mesh, layout.rows, width)
            arguments = experiments, seeds, states, data, step, step
            if layout.streams:
                streams[program] = self._streamed(program, layout, mesh, arguments)
                programs[program] = streams[program].train
            else:
                # Families whose data has the same shapes share their programs.
                shapes = shapes_key(seeds, data, (shapes_of(program.example), family.data_shapes))
                key = mesh.devices.shape, width, shapes, program.is_observed
                if key not in self._programs:
                    chunk = batching.over_chunk(program, batching.interval, width)
                    with SHARING(self._limits.on_cpu and width > 1):
                        lowered = self._lower(chunk, arguments, mesh, key, 2)
                    self._programs[key] = self._submit(lowered, mesh)
                programs[program] = self._programs[key]
            self._on_submitted(programs[program])
        return Job(family, layout, mesh, generator, programs, streams)

    def fit(self, job: Job, work: Work) -> list[Job]:
        """The job, with each program that the compiler finds over the budget in a smaller one."""
        rooms = {
            program: shrink(program, job.layout, self._limits, needed, job.copies)
            for program in job.programs
            if (needed := self._measure(job, program)) > self._limits.budget
        }
        smaller = [self.start(layout) for layout in arrange(work, rooms)]
        fitting = [program for program in job.programs if program not in rooms]
        others = (part for one in smaller for part in self.fit(one, work))
        return [*([job.of(fitting)] if fitting else []), *others]

    def _measure(self, job: Job, program: Program) -> int:
        try:
            return job.bytes_of(program)
        except jax.errors.JaxRuntimeError as error:
            # An accelerator's compiler may refuse a program that is too large instead of sizing it.
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            if (used := _USED.search(str(error))) and float(used[1]) * 2**30 > self._limits.budget:
                return int(float(used[1]) * 2**30)
            if job.layout.rows_per_device * job.layout.widths[program] == 1:
                raise
            return 4 * self._limits.budget

    def _mesh(self, teams: int) -> Mesh:
        each = self._limits.devices_per_run
        devices = np.array(self._limits.devices[: teams * each])
        if each == 1:
            return Mesh(devices, ("rows",))
        return Mesh(devices.reshape(teams, each), ("rows", RUN_AXIS))

    def _generator(
        self, family: Family, layout: Layout, mesh: Mesh, seeds: Any, shared: Any
    ) -> Executable | None:
        if not family.is_generated:
            return None
        sources = _placed(family.divide(family.example)[1], mesh, layout.rows)
        rows = jax.vmap(functools.partial(batching.generated, family), (None, 0, 0))
        key = None if layout.streams else (mesh.size, shapes_key(seeds, family.shapes))
        return self._submit(self._lower(rows, (shared, sources, seeds), mesh, key), mesh)

    def _streamed(self, program: Program, layout: Layout, mesh: Mesh, arguments: tuple) -> Streamed:
        experiments, seeds, states, (shared, own), step, _ = arguments
        room = self._limits.window_bytes // layout.rows_per_device
        of_rows = jax.vmap(
            functools.partial(streamed.reads, program, room), (0, (None, 0), None, None)
        )
        reads = self._lower(of_rows, (seeds, (shared, own), step, step), mesh)
        sizes: dict[Executable, list[int]] = {}

        def submit(lane: batching.Lane, carried: Any, *positions: list[Any]) -> tuple[Any, Any]:
            """A lane whose window holds these positions, and the shapes of its results."""
            counts = [
                max(sum(p.size for p in of) // layout.rows, 1)
                for of in zip(*positions, strict=True)
            ]
            windows = _placed(
                [*map(_window_shapes, program.family.on_disk, counts)], mesh, layout.rows
            )
            given = experiments, seeds, carried, (shared, (own, windows)), step, step
            chunk = batching.over_chunk(program, lane, layout.widths[program])
            lowered = self._lower(chunk, given, mesh, donated=2)
            sizes[executable := self._submit(lowered, mesh)] = counts
            return executable, _by_row(lowered.out_info, mesh)

        finder, read = self._submit(reads, mesh), reads.out_info
        train, _ = submit(streamed.train, states, read.init, read.steps)
        opening, (_, opened) = submit(streamed.open_evaluation, states, read.opening)
        blocks, _ = submit(streamed.evaluate_blocks, opened, read.blocks)
        closing, _ = submit(streamed.close_evaluation, (states, opened))
        return Streamed(finder, train, opening, blocks, closing, sizes)

    def _lower(
        self, function: Callable, arguments: tuple, mesh: Mesh, key: Any = None, donated: Any = ()
    ) -> jax.stages.Lowered:
        """A function of one device's rows, for all devices. Its outputs are by row.

        On a CPU, a program with a `key` is kept on disk.
        """
        # Left to XLA, an empty output comes back unsplit, and the next call refuses it.
        by_row = NamedSharding(mesh, BY_ROW)
        split = _split(function, arguments, mesh)
        jit = functools.partial(jax.jit, out_shardings=by_row, donate_argnums=donated)
        if not self._limits.on_cpu:
            with RECOMPUTING(True), FUSING(self._limits.devices[0].platform == "gpu"):
                return jit(split).lower(*arguments)
        if key is not None and RUN_AXIS not in mesh.axis_names:
            kept = functools.partial(program_cache.kept, key, "mlir")
            split = cpu.cached(split, arguments, by_row, kept)
        return cpu.lower(jit(split).trace(*arguments))

    def _submit(self, lowered: jax.stages.Lowered, mesh: Mesh) -> Executable:
        if not self._limits.on_cpu:
            return self._pool.submit(lowered.compile)
        return self._pool.submit(cpu.build, lowered, mesh.size)


def _split(function: Callable[..., Any], arguments: tuple[Any, ...], mesh: Mesh) -> Any:
    specs = jax.tree.map(lambda shape: shape.sharding.spec, arguments)

    # jaxlib 0.11.2 crashes on an empty input to shard_map. So empty arguments are made anew inside
    # it, and `jit` keeps the function's constants from becoming inputs.
    def or_empty(shape: Any, array: Array | None) -> Array:
        own_shape = shape.sharding.shard_shape(shape.shape)
        return jnp.zeros(own_shape, shape.dtype) if array is None else array

    # The devices of one run are left to the compiler, so that a penalty sees the whole batch.
    @jax.shard_map(
        mesh=mesh, in_specs=specs, out_specs=BY_ROW, axis_names={"rows"}, check_vma=False
    )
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


def _by_row(shapes: Any, mesh: Mesh) -> Any:
    sharding = NamedSharding(mesh, BY_ROW)
    return jax.tree.map(lambda s: jax.ShapeDtypeStruct(s.shape, s.dtype, sharding=sharding), shapes)


def _window_shapes(source: Any, rows: int) -> tuple[jax.ShapeDtypeStruct, ...]:
    shape = jax.ShapeDtypeStruct
    return shape((rows,), np.int32), shape((rows, *source.shape[1:]), source.dtype)
