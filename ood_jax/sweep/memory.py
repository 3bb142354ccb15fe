"""Chooses each family's chunk size from the compiled programs' memory use and a budget."""

import concurrent.futures
import math
import os

import jax

from ood_jax.errors import InputError, require_count
from ood_jax.host_memory import available_memory
from ood_jax.progress import progress_bar
from ood_jax.sweep.layout import Layout, lay_out
from ood_jax.sweep.lowering import SlowWhenBatched, on_cpu
from ood_jax.sweep.plan import Family, Work
from ood_jax.sweep.programs import Compiler, Job, size_in_bytes

# A CPU is fastest on chunks that stay in its caches, whatever the budget allows.
_CPU_DATA_BYTES = 4 * 2**20
_CPU_RUN_BYTES = 128 * 2**20
_CPU_RUNS = (32, 4096)
_ACCELERATOR_RUNS = 16_384


def default_budget() -> int:
    """Three quarters of an accelerator's free memory, or half of the host's, in bytes."""
    if stats := jax.local_devices()[0].memory_stats():
        return (stats["bytes_limit"] - stats["bytes_in_use"]) * 3 // 4
    return available_memory() // 2


def bytes_needed(job: Job) -> int:
    """What the job's largest program needs of one memory. CPU devices share theirs."""
    per_device = max(executable.bytes_per_device for executable in job.executables)
    return per_device * (job.layout.devices if on_cpu() else 1)


def format_bytes(count: float) -> str:
    """Decimal megabytes or gigabytes.

    >>> format_bytes(2_500_000), format_bytes(3.2e12)
    ('2.5 MB', '3,200.0 GB')
    """
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"


class Fitter:
    """Compiles jobs that fit in `memory_gb`: the largest that are useful, or of `chunk_size`."""

    def __init__(self, chunk_size: int | None, memory_gb: float | None) -> None:
        if chunk_size is not None:
            require_count("chunk_size", chunk_size)
        if memory_gb is not None and not 0 < memory_gb < math.inf:
            raise InputError(f"memory_gb must be a positive number, not {memory_gb!r}.")
        self._chunk_size = chunk_size
        self.budget = default_budget() if memory_gb is None else int(memory_gb * 1e9)

    def jobs(self, work: dict[Family, Work], progress: bool = False) -> list[Job]:
        """A compiled job per family. Whatever cannot fit is refused before anything trains."""
        layouts = {f: lay_out(work[f], *self._first_limits(f, work[f])) for f in work}
        programs = sum(len(layout.widths) for layout in layouts.values())
        pool = concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
        try:
            with progress_bar("Compiling", programs, "programs", progress) as bar:
                compiler = Compiler(pool, on_traced=lambda: bar.update(min(1, programs - bar.n)))
                jobs = [self._job(compiler, f, layout, work[f]) for f, layout in layouts.items()]
                return [self._shrink(compiler, job, work[job.family]) for job in jobs]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _job(self, compiler: Compiler, family: Family, layout: Layout, work: Work) -> Job:
        try:
            return compiler.job(family, layout)
        except SlowWhenBatched:
            return compiler.job(family, lay_out(work, layout.devices, 1, 1))

    def _first_limits(self, family: Family, work: Work) -> tuple[int, int, int]:
        """Devices, runs per device and rows per device, from the sizes of data and state alone."""
        shapes = family.data_shapes
        programs = {program for trials in work.values() for program, _ in trials}
        state = max(size_in_bytes(family.state_shapes(program)) for program in programs)
        data = size_in_bytes(shapes)
        if data + state > self.budget:
            sizes = f"{format_bytes(data)} for its data and {format_bytes(state)} for its state"
            raise self._refusal(f"One run needs at least {sizes}")
        devices = jax.local_device_count()
        if self._chunk_size:
            devices = min(devices, self._chunk_size)
            return devices, self._chunk_size // devices, self._chunk_size
        data_per_row = size_in_bytes(family.divide(shapes)[1])
        if on_cpu():
            runs = min(max(_CPU_RUN_BYTES // (data + state + 1), _CPU_RUNS[0]), _CPU_RUNS[1])
            return devices, runs, max(_CPU_DATA_BYTES // (data_per_row + 1), 1)
        runs = min(max(self.budget // (2 * state + 1), 1), _ACCELERATOR_RUNS)
        return devices, runs, max(self.budget // (2 * data_per_row + 1), 1)

    def _shrink(self, compiler: Compiler, job: Job, work: Work) -> Job:
        while (needed := self._measure(job)) > self.budget:
            layout, size = job.layout, format_bytes(needed)
            devices, runs = layout.devices, layout.runs_per_device
            if self._chunk_size and devices * runs > 1:
                raise self._refusal(
                    f"A chunk of {devices * runs:,} runs needs {size}", "chunk_size"
                )
            share = 0.9 * self.budget / needed
            if runs > 1:
                runs = max(int(runs * share), 1)
            elif devices > 1 and on_cpu():
                devices = max(int(devices * share), 1)
            else:
                raise self._refusal(f"One run needs {size}")
            layout = lay_out(work, devices, runs, layout.rows_per_device)
            job = compiler.job(job.family, layout)
        return job

    def _measure(self, job: Job) -> int:
        try:
            return bytes_needed(job)
        except jax.errors.JaxRuntimeError as error:
            # An accelerator's compiler may refuse a program that is too large instead of sizing it.
            if "RESOURCE_EXHAUSTED" not in str(error) or job.layout.runs_per_device == 1:
                raise
            return 4 * self.budget

    def _refusal(self, need: str, remedy: str = "the size of the data or the model") -> InputError:
        budget = format_bytes(self.budget)
        return InputError(
            f"{need}, but the budget is {budget}. Lower {remedy}, or raise memory_gb."
        )
