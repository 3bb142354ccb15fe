"""Runs compiled jobs chunk by chunk, and turns their outputs into records."""

import concurrent.futures
import dataclasses
import itertools
import threading
import time
from collections.abc import Callable, Container, Iterator
from typing import Any

import jax
import numpy as np

from ood_jax.sweep.checkpoints import Checkpoints, Snapshot
from ood_jax.sweep.experiment import Data
from ood_jax.sweep.identity import mixed_id, run_id, settings_id
from ood_jax.sweep.layout import Row
from ood_jax.sweep.lowering import EVERYWHERE
from ood_jax.sweep.plan import Program
from ood_jax.sweep.programs import Job
from ood_jax.sweep.records import Effort, Record, versions
from ood_jax.sweep.signature import stack
from ood_jax.sweep.workdir import RecordWriter, Workdir


class Chunk:
    """One program's turn on a block, padded to the compiled shape by repeating real runs."""

    def __init__(self, job: Job, block: list[Row], program: Program, start: int) -> None:
        self.program, self.start = program, start
        self.builds = [versions()["ood_jax"]]
        self.mixed: Container[str] = ()  # The runs that other code began.
        width = job.layout.widths[program]
        rows = _padded(block, job.layout.rows)
        self.seeds = np.array([row.seed for row in rows], np.uint32)
        self.positions = np.array([_padded(row.trials[program, start], width) for row in rows])
        counts = _padded([len(row.trials[program, start]) for row in block], len(rows), filler=0)
        self.is_real = np.arange(width) < np.array(counts)[:, None]

    def runs(self, where: Any = ...) -> list[tuple[str, int, int]]:
        """The id, seed and trial of each lane, or of the lanes `where` is true."""
        seeds = np.broadcast_to(self.seeds[:, None], self.positions.shape)[where].ravel().tolist()
        lanes = zip(seeds, self.positions[where].ravel().tolist(), strict=True)
        return [(run_id(self.program.ids[trial], seed), seed, trial) for seed, trial in lanes]

    def stored(self) -> Iterator[tuple[str, int, dict[str, Any]]]:
        """The trial id, seed and config under which each real run is stored."""
        for run, seed, trial in self.runs(self.is_real):
            trial_id, config = self.program.ids[trial], self.program.configs[trial]
            if run in self.mixed:
                trial_id, config = mixed_id(trial_id), config | {"code": "mixed"}
            yield trial_id, seed, config


@dataclasses.dataclass
class Executor:
    """Trains and stores runs until the work is done or `stopping` is set."""

    workdir: Workdir
    checkpoints: Checkpoints | None
    checkpoint_seconds: float
    stopping: threading.Event
    on_progress: Callable[[float], object]
    _device_seconds: float = 0.0
    _caller: concurrent.futures.Executor = dataclasses.field(
        default_factory=lambda: concurrent.futures.ThreadPoolExecutor(max_workers=1)
    )

    def run(self, jobs: list[Job]) -> Effort:
        began, began_cpu, runs = time.perf_counter(), time.process_time(), 0
        with self._caller, RecordWriter(self.workdir) as writer:
            for records in itertools.chain.from_iterable(map(self._records, jobs)):
                writer.add(records)
                runs += len(records)
                if self.checkpoints:
                    self.checkpoints.delete_outdated(self.workdir.records)
        return Effort(
            runs=runs,
            train_seconds=time.perf_counter() - began,
            device_seconds=self._device_seconds,
            cpu_seconds=time.process_time() - began_cpu,
        )

    def _records(self, job: Job) -> Iterator[list[Record]]:
        """The records of each chunk as it ends."""
        shared, shared_id, own = None, None, None
        for block in job.layout.blocks:
            if self.stopping.is_set():
                return
            if (source := block[0].source).shared_id != shared_id:
                shared, shared_id = None, source.shared_id
                arrays, _ = job.family.divide(source.data)
                shared = job.put(jax.tree.map(_as_array, arrays), EVERYWHERE)
            if job.generator:
                own = None  # Frees the last block's data before the next is made.
                own = self._timed(job.generate, shared, *_generators(job, block))
            for program, start in block[0].trials:
                if self.stopping.is_set():
                    return
                chunk = Chunk(job, block, program, start)
                if finished := self._train(job, chunk, (shared, own)):
                    yield _to_records(chunk, finished, job.mesh.devices.flat[0].device_kind)

    def _train(self, job: Job, chunk: Chunk, data: Data) -> Snapshot | None:
        """The chunk's real runs at their last step, or None if they had to stop before it."""
        executable, experiment = job.programs[chunk.program], chunk.program.example
        trials = job.put(jax.tree.map(lambda leaf: leaf[chunk.positions], chunk.program.stacked))
        seeds = job.put(chunk.seeds)
        start, (arrays, earlier, diverged) = self._starting_point(chunk, executable.state)
        state = job.put(arrays)
        history = {name: [values] for name, values in earlier.items()}
        real_runs = int(chunk.is_real.sum())
        self.on_progress(real_runs * start / experiment.steps)

        def snapshot(state: list[Any]) -> Snapshot:
            metrics = {name: np.concatenate(parts, axis=2) for name, parts in history.items()}
            whole = Snapshot(state, metrics, diverged)
            return jax.tree.map(lambda array: np.asarray(array)[chunk.is_real], whole)

        saved_at = time.monotonic()
        for stop in [step for step in experiment.evaluation_steps if step > start]:
            steps = job.put((np.int32(start), np.int32(stop)), EVERYWHERE)
            outputs = self._timed(executable, trials, seeds, state, data, *steps)
            state, metrics, conclusions, faults = outputs
            metrics |= conclusions if stop == experiment.steps else {}
            for name, values in metrics.items():
                history.setdefault(name, []).append(np.array(values)[:, :, None])
            diverged = diverged | np.asarray(faults)
            self.on_progress(real_runs * (stop - start) / experiment.steps)
            start = stop
            if stop == experiment.steps:
                break
            must_stop = self.stopping.is_set()
            is_due = time.monotonic() - saved_at >= self.checkpoint_seconds
            if self.checkpoints and (must_stop or is_due):
                run_ids = [run_id(trial_id, seed) for trial_id, seed, _ in chunk.stored()]
                configs = {trial_id: config for trial_id, _, config in chunk.stored()}
                settings = {trial_id: settings_id(config) for trial_id, config in configs.items()}
                self.checkpoints.save(run_ids, stop, snapshot(state), chunk.builds, settings)
                self.checkpoints.delete_outdated(self.workdir.records)
                saved_at = time.monotonic()
            if must_stop:
                return None
        return snapshot([])

    def _starting_point(self, chunk: Chunk, shapes: list[Any]) -> tuple[int, Snapshot]:
        """The step to start from, and the chunk there, with leading axes [rows, width]."""
        lanes = chunk.positions.shape
        if chunk.start and self.checkpoints:
            run_ids = [run for run, _, _ in chunk.runs()]
            saved = self.checkpoints.restore(run_ids)
            saved = jax.tree.map(lambda array: array.reshape(*lanes, *array.shape[1:]), saved)
            if saved and _kinds(saved.state) == _kinds(shapes):
                chunk.builds = sorted({*chunk.builds, *self.checkpoints.builds(run_ids)})
                chunk.mixed = self.checkpoints.adopted
                return chunk.start, saved
        blank = [np.zeros(shape.shape, shape.dtype) for shape in shapes]
        return 0, Snapshot(blank, {}, np.zeros(lanes, bool))

    def _timed(self, function: Callable[..., Any], *arguments: Any) -> Any:
        def call(x64: bool) -> Any:
            with jax.enable_x64(x64):
                return jax.block_until_ready(function(*arguments))

        began = time.perf_counter()
        # Python handles signals on this thread only, and not while it is inside a program.
        outputs = self._caller.submit(call, jax.enable_x64.value).result()
        self._device_seconds += time.perf_counter() - began
        return outputs


def _padded(items: list[Any], length: int, filler: Any = None) -> list[Any]:
    return items + [items[0] if filler is None else filler] * (length - len(items))


def _kinds(arrays: list[Any]) -> list[Any]:
    return [(array.shape, array.dtype) for array in arrays]


def _as_array(leaf: Any) -> Any:
    # A Python number would be weakly typed, which the compiled program does not expect.
    return np.asarray(leaf) if isinstance(leaf, int | float) else leaf


def _generators(job: Job, block: list[Row]) -> tuple[Any, np.ndarray]:
    rows = _padded(block, job.layout.rows)
    generators = [job.family.divide(row.source.data)[1] for row in rows]
    seeds = np.array([row.seed for row in rows], np.uint32)
    return stack(jax.tree.structure(generators[0]), [*map(jax.tree.leaves, generators)]), seeds


def _to_records(chunk: Chunk, finished: Snapshot, device: str) -> list[Record]:
    steps = chunk.program.example.evaluation_steps
    made_by = versions() | {"ood_jax": " ".join(chunk.builds)}
    metrics = {name: _to_lists(values) for name, values in finished.metrics.items()}
    return [
        Record(
            run_id=run_id(trial_id, seed),
            seed=seed,
            status="diverged" if finished.diverged[index] else "ok",
            steps=steps,
            metrics={name: values[index] for name, values in metrics.items()},
            config=config,
            versions=made_by,
            device=device,
        )
        for index, (trial_id, seed, config) in enumerate(chunk.stored())
    ]


def _to_lists(values: np.ndarray) -> list[Any]:
    if values.dtype.kind in "biu":
        return values.tolist()
    values = values.astype(float)
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()
