"""Stage 5: trains the compiled jobs chunk by chunk. It writes nothing."""

import contextlib
import dataclasses
import functools
import itertools
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from ood_jax.progress import progress_bar
from ood_jax.sweep import hosts
from ood_jax.sweep.checkpoints import Checkpoints, Observed, Snapshot
from ood_jax.sweep.experiment import Data, Metrics
from ood_jax.sweep.groups import Program, Run
from ood_jax.sweep.identity import mixed_id
from ood_jax.sweep.observers import Lazy, Values
from ood_jax.sweep.records import versions
from ood_jax.sweep.signature import stack
from ood_jax.sweep.stages.compile import Compiled
from ood_jax.sweep.stages.feed import Feed
from ood_jax.sweep.stages.jobs import EVERYWHERE, Job
from ood_jax.sweep.stages.observe import Callback, Watch
from ood_jax.sweep.stages.on_host import host_jobs
from ood_jax.sweep.stages.plan import Row, group


class Trained(NamedTuple):
    """A chunk's runs at their last step, or at an earlier one where a checkpoint is due."""

    runs: list[Run]
    step: int
    snapshot: Snapshot
    builds: list[str]  # The versions of ood_jax that trained them.
    device: str
    observed: Sequence[Observed] = ()  # Of each run, or of none if nothing watches them.
    is_paused: bool = False  # At a rung of a race.
    is_dropped: bool = False


class _Chunk:
    """One program's turn on a block, and what its runs have recorded so far."""

    def __init__(
        self, rows: list[list[Run]], height: int, width: int, callback: Callback | None
    ) -> None:
        self.runs = [run for row in rows for run in row]
        bounds = itertools.pairwise(itertools.accumulate(map(len, rows), initial=0))
        # The number of each lane's run, [height, width]. Repeats pad it to the compiled shape.
        self.lanes = np.array(_padded([_padded([*range(*row)], width) for row in bounds], height))
        # The row and the column of each run.
        self.firsts = np.unravel_index(np.unique(self.lanes, return_index=True)[1], (height, width))
        is_watched = callback or self.runs[0].trial.observer
        self.watch = Watch(self.runs, callback) if is_watched else None
        self.step = 0
        self.builds = [versions()["ood_jax"]]
        self.history: dict[str, list[np.ndarray]] = {}
        self.diverged = np.zeros(self.lanes.shape, bool)

    def resume(self, checkpoints: Checkpoints, step: int, shapes: list[Any]) -> list[np.ndarray]:
        """The state to go on from: that of `step` if it can be read, or else blanks for step 0."""
        run_ids = [run.id for run in self.runs]
        saved = checkpoints.restore(run_ids) if step else None
        saved = jax.tree.map(lambda array: array[self.lanes], saved)
        observed = checkpoints.restore_observed(run_ids) if saved and self.watch else []
        if saved is None or observed is None or _kinds(saved.state) != _kinds(shapes):
            return [np.zeros(shape.shape, shape.dtype) for shape in shapes]
        self.step, self.diverged = step, saved.diverged
        self.history = {name: [values] for name, values in saved.metrics.items()}
        self.builds = sorted({*self.builds, *checkpoints.builds(run_ids)})
        # In place, so that the watch names them as their records will.
        self.runs[:] = [_as_mixed(r) if r.id in checkpoints.adopted else r for r in self.runs]
        if self.watch:
            steps = [at for at in self.runs[0].trial.program.example.evaluation_steps if at <= step]
            self.watch.resume(steps, self._by_run(saved.metrics), observed)
        return saved.state

    def note(self, step: int, metrics: Metrics, diverged: jax.Array, unrecorded: Metrics) -> None:
        self.step, self.diverged = step, self.diverged | np.asarray(diverged)
        for name, values in metrics.items():
            self.history.setdefault(name, []).append(np.array(values)[:, :, None])
        if self.watch:
            self.watch.note(step, self._by_run(metrics), self._on_host(unrecorded))

    def trained(self, state: list[Any], device: str) -> Trained:
        """The runs as they stand, without the padding."""
        metrics = {name: np.concatenate(parts, axis=2) for name, parts in self.history.items()}
        snapshot = self._by_run(Snapshot(state, metrics, self.diverged))
        observed = self.watch.observed if self.watch else ()
        return Trained(self.runs, self.step, snapshot, self.builds, device, observed)

    def _by_run(self, tree: Any) -> Any:
        return jax.tree.map(lambda array: np.asarray(array)[self.firsts], tree)

    def _on_host(self, unrecorded: Metrics) -> list[Values]:
        """Each run's values. A device's part of one is fetched when a run on it is first read."""

        @functools.cache
        def parts(name: str) -> list[jax.Array]:
            shards = [one for one in unrecorded[name].addressable_shards if one.replica_id == 0]
            return [shard.data for shard in sorted(shards, key=lambda s: s.index[0].start or 0)]

        def fetch(row: int, column: int, name: str) -> np.ndarray:
            device, row = divmod(row, len(parts(name)[0]))
            return np.asarray(parts(name)[device])[row, column, ...]

        lanes = zip(*self.firsts, strict=True)
        return [Lazy(unrecorded, functools.partial(fetch, *lane)) for lane in lanes]


@contextlib.contextmanager
def execute(
    compiled: Compiled,
    checkpoint_seconds: float,
    progress: bool,
    on_evaluation: Callback | None = None,
) -> Iterator["Execution"]:
    """Gives the training to iterate over. Meanwhile SIGINT and SIGTERM ask it to stop."""
    total = compiled.planned.to_do
    with (
        progress_bar("Training", total, "runs", progress) as bar,
        _Stop() as stop,
        ThreadPoolExecutor(max_workers=1) as caller,
    ):
        yield Execution(
            compiled,
            checkpoint_seconds,
            stop,
            caller,
            lambda n: bar.update(min(n, total - bar.n)),
            on_evaluation,
        )


@dataclasses.dataclass
class Execution:
    """Trains as it is iterated over, until the work is done or a signal has come."""

    compiled: Compiled
    checkpoint_seconds: float
    stop: "_Stop"
    caller: ThreadPoolExecutor
    on_progress: Callable[[float], object]
    on_evaluation: Callback | None = None
    device_seconds: float = 0.0

    def __iter__(self) -> Iterator[Trained]:
        yield from self.run_on_host()
        for job in self.compiled.jobs:
            yield from self._run_job(job)

    def run_part(self, runs: list[Run], pause: int | None = None) -> Iterator[Trained]:
        """Trains some of the compiled runs from their checkpoints, to the end or to `pause`."""
        for job in self.jobs_for(runs):
            yield from self._run_job(job, pause)

    def jobs_for(self, runs: list[Run]) -> list[Job]:
        """The jobs with only these runs in their blocks, each at the step that it has reached."""
        work = group(runs, self.compiled.planned.checkpoints.steps)
        jobs = self.compiled.jobs
        return [job._replace(layout=job.layout.over(work.get(job.family, {}))) for job in jobs]

    def run_on_host(self) -> Iterator[Trained]:
        """These come first, since no trace has yet shown that they can run at all."""
        for make in host_jobs(self.compiled.planned):
            if self.stop.is_asked():
                return
            run, metrics, unrecorded, has_diverged = self._timed(make)
            step, watch = run.trial.program.example.steps, Watch([run], self.on_evaluation)
            watch.note(step, {name: array[None] for name, array in metrics.items()}, [unrecorded])
            self.on_progress(1)
            history = {name: array[None, None] for name, array in metrics.items()}
            snapshot = Snapshot([], history, np.array([has_diverged]))
            yield Trained([run], step, snapshot, [versions()["ood_jax"]], "cpu", watch.observed)

    def _run_job(self, job: Job, pause: int | None = None) -> Iterator[Trained]:
        own_structure = jax.tree.structure(job.family.divide(job.family.data_shapes)[1])
        shared, shared_id, own, made_for = None, None, None, None
        for block in job.layout.blocks:
            if self.stop.is_asked():
                return
            # Any run of a row has its source and its seed.
            firsts = _padded([next(iter(row.values()))[0] for row in block], job.layout.rows)
            seeds = job.put(np.array([run.seed for run in firsts], np.uint32))
            if (source := firsts[0].trial.source).shared_id != shared_id:
                shared, shared_id = None, source.shared_id
                arrays, _ = job.family.divide(source.data)
                load = self.compiled.planned.identified.loader
                arrays = job.family.without_disk(arrays) if job.streams else load(arrays)
                shared = job.put(jax.tree.map(_as_array, arrays), EVERYWHERE)
            origins = [(run.trial.source, run.seed) for run in firsts]
            if job.generator and origins != made_for:
                own, made_for = None, origins  # Frees the last block's data before any is made.
                own = self._timed(job.generator.result(), shared, _generators(job, firsts), seeds)
                own = jax.tree.unflatten(own_structure, own)
            for program, start in block[0]:
                if not self.stop.is_asked():
                    yield from self._train(job, block, program, start, seeds, (shared, own), pause)

    def _train(
        self,
        job: Job,
        block: list[Row],
        program: Program,
        start: int,
        seeds: Any,
        data: Data,
        pause: int | None,
    ) -> Iterator[Trained]:
        planned, executable = self.compiled.planned, job.programs[program].result()
        steps, device = program.example.steps, job.mesh.devices.flat[0].device_kind
        rows = [row[program, start] for row in block]
        chunk = _Chunk(rows, job.layout.rows, job.layout.widths[program], self.on_evaluation)
        last_step = max(planned.until[run.id] for run in chunk.runs) if planned.until else steps
        trials = stack(jax.tree.structure(program.example), [r.trial.leaves for r in chunk.runs])
        trials = job.put(jax.tree.map(lambda leaf: leaf[chunk.lanes], trials))
        state_shapes, *_ = executable.out_info
        state = job.put(chunk.resume(planned.checkpoints, start, state_shapes))
        if pause is None:
            self.on_progress(len(chunk.runs) * chunk.step / last_step)

        saved_at = time.monotonic()
        stops = [
            step for step in program.example.evaluation_steps if chunk.step < step <= last_step
        ]
        shared, own = data
        feed = Feed(job, program, trials, seeds, shared, own, self._timed)
        intervals = feed.intervals(state, [chunk.step, *stops])
        for stop in stops:
            state, metrics, conclusions, diverged, unrecorded = next(intervals)
            self.on_progress(len(chunk.runs) * (stop - chunk.step) / last_step)
            chunk.note(
                stop, metrics | conclusions if stop == steps else metrics, diverged, unrecorded
            )
            del unrecorded  # The budget has room for one evaluation's.
            if stop == last_step:
                break
            if stop == pause:
                intervals.close()
                yield chunk.trained(state, device)._replace(is_paused=True)
                return
            must_stop = self.stop.is_asked()
            is_due = time.monotonic() - saved_at >= self.checkpoint_seconds
            if (must_stop or is_due) and not planned.folder.is_temporary:
                yield chunk.trained(state, device)
                saved_at = time.monotonic()
            if must_stop:
                intervals.close()
                return
        yield chunk.trained([], device)

    def _timed(self, function: Callable[..., Any], *arguments: Any) -> Any:
        def call(x64: bool) -> Any:
            with jax.enable_x64(x64):
                return jax.block_until_ready(function(*arguments))

        began = time.perf_counter()
        # Python handles signals on this thread only, and not while it is inside a program.
        outputs = self.caller.submit(call, jax.enable_x64.value).result()
        self.device_seconds += time.perf_counter() - began
        return outputs


def _padded(items: list[Any], length: int) -> list[Any]:
    return items + items[:1] * (length - len(items))


def _kinds(arrays: list[Any]) -> list[Any]:
    return [(array.shape, array.dtype) for array in arrays]


def _as_array(leaf: Any) -> Any:
    # A Python number would be weakly typed, which the compiled program does not expect.
    return np.asarray(leaf) if isinstance(leaf, int | float) else leaf


def _generators(job: Job, runs: list[Run]) -> Any:
    generators = [job.family.divide(run.trial.source.data)[1] for run in runs]
    return job.put(stack(jax.tree.structure(generators[0]), [*map(jax.tree.leaves, generators)]))


def _as_mixed(run: Run) -> Run:
    """A run that other code began, as it is stored."""
    config = run.trial.config | {"code": "mixed"}
    return Run(run.trial._replace(id=mixed_id(run.trial.id), config=config), run.seed)


class _Stop(contextlib.AbstractContextManager["_Stop"]):
    """Notes the first SIGINT or SIGTERM in `signal_number`. A second one ends the process."""

    def __init__(self) -> None:
        self.signal_number = 0
        self._handlers: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._handlers[number] = signal.signal(number, self._request)

    def is_asked(self) -> bool:
        """Whether a signal has come, or another host has stopped."""
        return bool(self.signal_number) or hosts.is_abandoned()

    def _request(self, number: int, _: object) -> None:
        self.signal_number = number
        for handled in self._handlers:
            signal.signal(handled, signal.SIG_DFL)

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
