"""A sweep from start to end: plan, skip what is finished, compile, train and store."""

import contextlib
import dataclasses
import logging
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
from etils import epath

from ood_jax.errors import InputError, require_count
from ood_jax.progress import progress_bar
from ood_jax.sweep import stale
from ood_jax.sweep.checkpoints import Checkpoints
from ood_jax.sweep.execute import Executor
from ood_jax.sweep.experiment import Data
from ood_jax.sweep.hosts import exchange_records, pool_accepted
from ood_jax.sweep.identity import Describer
from ood_jax.sweep.memory import Fitter, bytes_needed, format_bytes
from ood_jax.sweep.plan import Family, Plan, Work
from ood_jax.sweep.records import Results
from ood_jax.sweep.trials import Experiments
from ood_jax.sweep.workdir import Workdir

_LOGGER = logging.getLogger(__name__)


class Interrupted(KeyboardInterrupt):
    """A signal stopped the sweep. Its work is saved, and `results` has what is finished."""

    def __init__(self, results: Results, signal_number: int) -> None:
        super().__init__(f"stopped with {results.missing:,} runs to go")
        self.results = results
        self.signal_number = signal_number


def sweep(
    experiments: Experiments,
    seeds: int | Iterable[int],
    *,
    data: Data = None,
    workdir: epath.PathLike | None = None,
    chunk_size: int | None = None,
    memory_gb: float | None = None,
    shard: tuple[int, int] = (0, 1),
    checkpoint_seconds: float = 60.0,
    progress: bool = True,
    about: Mapping[str, Any] | None = None,
    reuse_stale: bool = False,
) -> Results:
    """Runs every experiment on every seed, on all local devices and all `jax.distributed` hosts.

    Each result is that of `run(experiment, jax.random.key(seed), data)`, up to float rounding.

    Args:
        experiments: An `Experiment`, a pure function or a `Trial`, or a list, as from `grid`.
        seeds: How many seeds, counting from 0; or the seeds themselves.
        data: A pytree of arrays that all runs share, or a function from a key to one.
        workdir: Where to keep records and checkpoints. Runs finished there are not repeated.
        chunk_size: The most runs to train at once on this host. By default, chosen to fit.
        memory_gb: What a chunk may use of each accelerator's memory, or of the host's on CPU.
        shard: (I, N) does the I-th of N shares of the runs, counting from 0.
        checkpoint_seconds: The least time between checkpoints of a chunk.
        progress: Whether to show a bar on standard error.
        about: Settings or notes to store in config.json.
        reuse_stale: Whether to accept runs and checkpoints that have these settings and data, but
            were computed by other code. `Results.stale` counts them, and every table says so.

    Raises:
        InputError: For a setting that cannot be used, a run that cannot fit, or a failed write.
        Interrupted: After SIGINT or SIGTERM, once the work so far is saved.

    >>> from ood_jax.sweep import grid
    >>> trials = grid(lambda key, rate: {"double": 2 * rate}, rate=[0.5, 2.0])
    >>> sweep(trials, seeds=3, progress=False).final("double").tolist()
    [[1.0, 1.0, 1.0], [4.0, 4.0, 4.0]]
    """
    if not checkpoint_seconds >= 0:
        raise InputError(f"checkpoint_seconds must be at least 0, not {checkpoint_seconds!r}.")
    fitter, share = Fitter(chunk_size, memory_gb), _share_of_this_host(shard)
    description = Describer()(about or {})
    with _opened(workdir) as folder:
        folder.check(description)
        plan = _plan(experiments, seeds, data, workdir, progress)
        _catch_up(plan, folder)
        checkpoints = Checkpoints(folder.path)
        if reuse_stale:
            accepted = stale.acceptable(plan, folder, checkpoints)
            folder.accept(pool_accepted(accepted) if jax.process_count() > 1 else accepted)
            _catch_up(plan, folder)
            stale.adopt_checkpoints(plan, checkpoints)
        finished = folder.finished(plan.configs, plan.seeds)
        work = plan.work(finished, checkpoints.steps, share)
        runs = _count_runs(work)
        if progress and finished:
            total = len(plan.run_ids)
            print(f"Runs already finished: {len(finished):,} of {total:,}", file=sys.stderr)
        if runs and (notice := stale.not_reused(plan, folder)):
            _LOGGER.warning(notice)

        began = time.perf_counter()
        with plan.tracing():
            jobs = fitter.jobs(work, progress)
        compile_seconds = time.perf_counter() - began
        # Only now, so that a sweep that is refused leaves the last one's report in place.
        manifest = folder.claim(plan.trials, plan.seeds, description)

        with progress_bar("Training", runs, "runs", progress) as bar, _Stop() as stop:
            executor = Executor(
                workdir=folder,
                checkpoints=None if workdir is None else checkpoints,
                checkpoint_seconds=checkpoint_seconds,
                stopping=stop.requested,
                on_progress=lambda count: bar.update(min(count, runs - bar.n)),
            )
            effort = dataclasses.replace(executor.run(jobs), compile_seconds=compile_seconds)

        folder.restore(manifest)
        _catch_up(plan, folder)
        checkpoints.delete_outdated(folder.records)
        results = folder.results(manifest)
    results = dataclasses.replace(results, effort=effort)
    if stop.signal_number:
        raise Interrupted(results, stop.signal_number)
    return results


def dry_run(
    experiments: Experiments,
    seeds: int | Iterable[int],
    *,
    data: Data = None,
    workdir: epath.PathLike | None = None,
    chunk_size: int | None = None,
    memory_gb: float | None = None,
    shard: tuple[int, int] = (0, 1),
    reuse_stale: bool = False,
) -> str:
    """Says what `sweep` would do with these arguments: its runs, compilations and memory.

    It compiles, to learn the memory, but trains nothing and writes nothing to the workdir.
    """
    fitter, share = Fitter(chunk_size, memory_gb), _share_of_this_host(shard)
    with _opened(workdir) as folder:
        folder.check()
        plan = _plan(experiments, seeds, data, workdir, progress=True)
        folder.refresh(plan.configs)
        checkpoints = Checkpoints(folder.path)
        if reuse_stale:
            folder.accept(stale.acceptable(plan, folder, checkpoints))
            folder.refresh(plan.configs)
            stale.adopt_checkpoints(plan, checkpoints)
    finished = folder.finished(plan.configs, plan.seeds)
    work = plan.work(finished, checkpoints.steps, share)
    with plan.tracing():
        jobs = fitter.jobs(work, progress=True)
    compilations = {id(executable) for job in jobs for executable in job.executables}
    lines = [
        f"Runs: {len(plan.run_ids):,} ({len(plan.configs):,} settings by {len(plan.seeds):,} "
        f"seeds); {len(finished):,} finished, {_count_runs(work):,} to do here",
        f"Compilations: {len(compilations)}",
        f"Memory: {format_bytes(max(map(bytes_needed, jobs), default=0))} at most, of a budget of "
        f"{format_bytes(fitter.budget)}",
    ]
    for job in jobs:
        layout = job.layout
        lines.append(
            f"  Chunks: {sum(len(block[0].trials) for block in layout.blocks):,}; runs in each: up "
            f"to {layout.devices * layout.runs_per_device:,}; {jax.local_devices()[0].device_kind} "
            f"devices: {layout.devices}; memory: {format_bytes(bytes_needed(job))}"
        )
    return "\n".join([*lines, stale.not_reused(plan, folder)]).rstrip()


def _plan(
    experiments: Experiments,
    seeds: int | Iterable[int],
    data: Data,
    workdir: epath.PathLike | None,
    progress: bool,
) -> Plan:
    plan = Plan(experiments, seeds, data, progress)
    if plan.calls_host and workdir is not None:
        raise InputError(
            "A run uses a host callback, so a workdir could not tell when its results are stale. "
            "Pass what the callback reads as data, or sweep without a workdir."
        )
    return plan


def _share_of_this_host(shard: tuple[int, int]) -> tuple[int, int]:
    index, count = shard
    require_count("The shard's index", index, minimum=0)
    require_count("The number of shards", count)
    if index >= count:
        raise InputError(f"There is no shard {index}/{count}: they count from 0 to {count - 1}.")
    return index * jax.process_count() + jax.process_index(), count * jax.process_count()


@contextlib.contextmanager
def _opened(workdir: epath.PathLike | None) -> Iterator[Workdir]:
    with (
        tempfile.TemporaryDirectory() if workdir is None else contextlib.nullcontext() as temporary
    ):
        yield Workdir(temporary or workdir)


def _catch_up(plan: Plan, folder: Workdir) -> None:
    """Reads what earlier launches, other shards and other hosts have finished."""
    if jax.process_count() > 1:
        exchange_records(plan, folder)
    else:
        folder.refresh(plan.configs)


def _count_runs(work: dict[Family, Work]) -> int:
    rows = (row for family in work.values() for row in family.values())
    return sum(len(positions) for row in rows for positions in row.values())


class _Stop(contextlib.AbstractContextManager["_Stop"]):
    """Turns the first SIGINT or SIGTERM into a request to stop. A second one ends the process."""

    def __init__(self) -> None:
        self.requested = threading.Event()
        self.signal_number = 0
        self._handlers: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._handlers[number] = signal.signal(number, self._request)

    def _request(self, number: int, _: object) -> None:
        self.signal_number = number
        self.requested.set()
        for handled in self._handlers:
            signal.signal(handled, signal.SIG_DFL)

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
