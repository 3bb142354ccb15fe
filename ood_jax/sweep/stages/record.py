"""Stage 6: writes records and checkpoints as chunks are trained, and gathers the results."""

import collections
import contextlib
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from ood_jax.sweep import hosts
from ood_jax.sweep.identity import settings_id
from ood_jax.sweep.records import Effort, Record, Results, versions
from ood_jax.sweep.stages.execute import Execution, Trained
from ood_jax.sweep.stages.keep import Keeper
from ood_jax.sweep.stages.plan import Planned
from ood_jax.sweep.stages.race import raced
from ood_jax.sweep.workdir import Manifest, Workdir

_SECONDS_BETWEEN_FILES = 1.0
_MAX_HELD_BYTES = 2**30


def record(execution: Execution, keeper: Keeper) -> Effort:
    """Stores what the execution trains. When this returns, all of it is in the workdir."""
    folder, checkpoints = execution.compiled.planned.folder, execution.compiled.planned.checkpoints
    began, began_cpu, runs = time.perf_counter(), time.process_time(), 0
    with _RecordWriter(folder) as writer:
        flushed_at = time.monotonic()
        for trained in raced(execution):
            if trained.is_dropped or trained.step == trained.runs[0].trial.program.example.steps:
                records = _to_records(trained)
                keeper.offer(trained, records)
                writer.add(records)
                runs += len(trained.runs)
            else:
                trials = {run.trial.id: run.trial for run in trained.runs}.values()
                settings = {trial.id: settings_id(trial.config) for trial in trials}
                run_ids = [run.id for run in trained.runs]
                checkpoints.hold(
                    run_ids,
                    trained.step,
                    trained.snapshot,
                    trained.builds,
                    settings,
                    trained.observed,
                )
                # Runs at a rung are soon trained on or dropped, and writing takes longer than that.
                is_due = time.monotonic() - flushed_at >= execution.checkpoint_seconds
                if is_due or not trained.is_paused or checkpoints.held_bytes > _MAX_HELD_BYTES:
                    checkpoints.flush()
                    flushed_at = time.monotonic()
            keeper.delete_beaten()
            checkpoints.delete_outdated(folder.records)
            del trained  # Frees a checkpoint's states before training goes on.
    checkpoints.delete_outdated(folder.records)
    checkpoints.flush()  # What a signal has left waiting at a rung.
    return Effort(
        runs=runs,
        train_seconds=time.perf_counter() - began,
        device_seconds=execution.device_seconds,
        cpu_seconds=time.process_time() - began_cpu,
    )


def gather(planned: Planned, manifest: Manifest) -> Results:
    """The finished runs, with those that other shards and hosts have trained meanwhile."""
    folder = planned.folder
    folder.restore(manifest)
    hosts.catch_up(folder, [*planned.identified.distinct], manifest.seeds, with_hosts=True)
    planned.checkpoints.delete_outdated(folder.records)
    return folder.results(manifest)


def _to_records(trained: Trained) -> list[Record]:
    steps = [
        at for at in trained.runs[0].trial.program.example.evaluation_steps if at <= trained.step
    ]
    sound = "dropped" if trained.is_dropped else "ok"
    libraries = trained.runs[0].trial.program.libraries
    made_by = versions() | libraries | {"ood_jax": " ".join(trained.builds)}
    metrics = {name: _to_lists(values) for name, values in trained.snapshot.metrics.items()}
    records = [
        Record(
            run_id=run.id,
            seed=run.seed,
            status="diverged" if trained.snapshot.diverged[index] else sound,
            steps=steps,
            metrics={name: values[index] for name, values in metrics.items()},
            config=run.trial.config,
            versions=made_by,
            device=trained.device,
        )
        for index, run in enumerate(trained.runs)
    ]
    for record, (measured, _) in zip(records, trained.observed, strict=False):
        record.metrics.update({name: _to_lists(np.array(rows)) for name, rows in measured.items()})
    return records


def _to_lists(values: np.ndarray) -> list[Any]:
    if values.dtype.kind in "biu":
        return values.tolist()
    values = values.astype(float)
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()


class _RecordWriter(contextlib.AbstractContextManager["_RecordWriter"]):
    """Writes records in the background, within a second, and at most one file a second."""

    def __init__(self, workdir: Workdir) -> None:
        self._workdir = workdir
        self._waiting: collections.deque[Record] = collections.deque()
        self._writes: collections.deque[Future[None]] = collections.deque()
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._closing = threading.Event()

    def add(self, records: list[Record]) -> None:
        """Queues the records, and raises the error of an earlier write that failed."""
        self._waiting.extend(records)
        self._writes.append(self._thread.submit(self._write))
        while self._writes and self._writes[0].done():
            self._writes.popleft().result()

    def _write(self) -> None:
        if count := len(self._waiting):
            self._workdir.add([self._waiting.popleft() for _ in range(count)])
            self._closing.wait(_SECONDS_BETWEEN_FILES)

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.shutdown()
        for write in self._writes:
            write.result()
