"""Part of stage 5: takes a chunk from one evaluation to the next, from memory or from disk."""

import collections
import itertools
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from ood_jax.on_disk import OnDisk
from ood_jax.sweep.batching import Interval
from ood_jax.sweep.groups import Program
from ood_jax.sweep.stages.jobs import EVERYWHERE, WINDOWS_AHEAD, Executable, Job, Streamed
from ood_jax.sweep.streamed import Reads, Windows


class _Piece(NamedTuple):
    """One call of a streamed program, with the positions that it reads in each array, [rows, N]."""

    executable: Executable
    start: int
    stop: int
    positions: list[np.ndarray]


class Feed(NamedTuple):
    """A chunk's arguments on the devices. `call` runs a compiled program, and waits for it."""

    job: Job
    program: Program
    trials: Any
    seeds: Any
    shared: Any
    own: Any
    call: Callable[..., Any]

    def intervals(self, state: Any, steps: list[int]) -> Generator[Interval, None, None]:
        """Trains from the first of these steps, and gives the results at each of the others."""
        if stream := self.job.streams.get(self.program):
            yield from self._streamed(stream, state, steps)
            return
        for span in itertools.pairwise(steps):
            outputs = [*self._run(self.job.programs[self.program], state, self.own, *span)]
            state = outputs[0]
            yield _emptied(outputs)

    def _streamed(self, stream: Streamed, state: Any, steps: list[int]) -> Iterator[Interval]:
        opened = None
        for (executable, *span, _), windows in self._fetched(stream, self._pieces(stream, steps)):
            own = self.own, windows
            if executable is stream.train:
                (state,) = self._run(executable, state, own, *span)
            elif executable is stream.open:
                state, opened = self._run(executable, state, own, *span)
            elif executable is stream.blocks:
                (opened,) = self._run(executable, opened, own, *span)
            else:
                outputs = [*self._run(executable, (state, opened), own, *span)]
                state = outputs[0] = outputs[0][0]
                opened = None
                yield _emptied(outputs)

    def _pieces(self, stream: Streamed, steps: list[int]) -> Iterator[_Piece]:
        def reads(first: int, stop: int) -> Reads:
            arguments = self.seeds, (self.shared, self.own), *self._span(first, stop)
            return jax.device_get(self.call(stream.reads.result(), *arguments))

        def flat(arrays: list[np.ndarray], count: int) -> list[np.ndarray]:
            return [array[:, :count].reshape(len(array), -1) for array in arrays]

        shapes = stream.reads.result().out_info
        steps_at_once, blocks_at_once = shapes.steps[0].shape[1], shapes.blocks[0].shape[1]
        for start, stop in itertools.pairwise(steps):
            for first, last in _spans(start, stop, steps_at_once):
                found = reads(first, stop)
                positions = flat(found.steps, last - first)
                if first == 0:
                    positions = [*map(np.hstack, zip(found.init, positions, strict=True))]
                yield _Piece(stream.train, first, last, positions)
            yield _Piece(stream.open, stop, stop, found.opening)
            for first, last in _spans(0, int(found.block_count.max()), blocks_at_once):
                positions = flat(reads(first, stop).blocks, last - first)
                yield _Piece(stream.blocks, first, last, positions)
            yield _Piece(stream.close, stop, stop, [])

    def _fetched(
        self, stream: Streamed, pieces: Iterator[_Piece]
    ) -> Iterator[tuple[_Piece, Windows]]:
        """Each piece with its windows, which are decoded and moved while earlier pieces run."""

        def fetch(piece: _Piece) -> Windows:
            wanted = self.program.family.on_disk, piece.positions, stream.sizes[piece.executable]
            return self.job.put([*map(_window, *wanted)])

        waiting: collections.deque[tuple[_Piece, Future[Windows]]] = collections.deque()
        reader = ThreadPoolExecutor(max_workers=1)
        try:
            while True:
                more = itertools.islice(pieces, WINDOWS_AHEAD + 1 - len(waiting))
                waiting.extend((piece, reader.submit(fetch, piece)) for piece in more)
                if not waiting:
                    return
                piece, windows = waiting.popleft()
                yield piece, windows.result()
        finally:
            reader.shutdown(cancel_futures=True)

    def _run(self, executable: Executable, carried: Any, own: Any, start: int, stop: int) -> Any:
        arguments = self.trials, self.seeds, carried, (self.shared, own), *self._span(start, stop)
        return self.call(executable.result(), *arguments)

    def _span(self, start: int, stop: int) -> Any:
        return self.job.put((np.int32(start), np.int32(stop)), EVERYWHERE)


def _window(source: OnDisk, positions: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row of a chunk's own window. A position that several rows need is read once."""
    needed = np.unique(positions)
    dtype = jax.dtypes.canonicalize_dtype(source.dtype)
    held = np.full((len(positions), size), len(source), np.int32)
    rows = np.zeros((len(positions), size, *source.shape[1:]), dtype)
    if len(needed):
        read = source.read(needed)
        for index, own in enumerate(map(np.unique, positions)):
            held[index, : len(own)] = own
            rows[index, : len(own)] = read[np.searchsorted(needed, own)]
    return held, rows


def _spans(start: int, stop: int, length: int) -> Iterator[tuple[int, int]]:
    return itertools.pairwise([*range(start, stop, length), stop])


def _emptied(outputs: list[Any]) -> Any:
    """Hands the outputs over, since the budget has room for one evaluation's unrecorded values."""
    handed = tuple(outputs)
    outputs.clear()
    return handed
