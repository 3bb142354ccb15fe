"""Stage 3: cuts each family's runs into chunks of one shape, which should fit in memory.

A chunk is rows by width. A row is one seed's copy of the data and some trials that train on it, and
the rows are split over the devices. A block of rows is generated once, and each program of its
layout takes a turn on it. Programs that have room for the same chunks share a layout.

With `devices_per_run`, a "device" of a layout is a team of that many.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ood_jax.errors import InputError, require_count
from ood_jax.host_memory import available_memory
from ood_jax.sweep.cards import free_memory, is_described
from ood_jax.sweep.footprint import footprint, size_in_bytes
from ood_jax.sweep.groups import Family, Program
from ood_jax.sweep.races import RUNGS, survivors
from ood_jax.sweep.stages.plan import Planned, Row, Work

# A CPU is fastest on chunks that stay in its caches, whatever the budget allows.
_CPU_DATA_BYTES = 4 * 2**20
_CPU_RUN_BYTES = 128 * 2**20
_CPU_RUNS = (32, 4096)
# The states of a row's trials, and those of one trial in all rows. Trials share their batches, so
# several always gain. Seeds share only the cost of calling a kernel, which a network outweighs.
_CPU_STATE_BYTES = 2**19, 2**17
_CPU_FEWEST_TRIALS = 5
_ACCELERATOR_RUNS = 16_384
# Runs that take turns gain little from a larger chunk, and each checkpoint holds all of them.
_IN_TURN_BYTES = 256 * 2**20
_SHARING_RUNS = 10  # They decode each streamed batch once between them.
# What one device's windows of streamed rows should hold, and the rows that each may need at least.
_WINDOW_BYTES = 64 * 2**20
_WINDOW_ROWS = 128


@dataclasses.dataclass(frozen=True)
class Limits:
    """The devices that a sweep may use, and what its caller allows a chunk."""

    devices: Sequence[Any]
    chunk_size: int | None = None
    memory_gb: float | None = None
    devices_per_run: int = 1
    stream: bool | None = None

    def __post_init__(self) -> None:
        if self.chunk_size is not None:
            require_count("chunk_size", self.chunk_size)
        if self.memory_gb is not None and not 0 < self.memory_gb < math.inf:
            raise InputError(f"memory_gb must be a positive number, not {self.memory_gb!r}.")
        require_count("devices_per_run", self.devices_per_run)
        if len(self.devices) % self.devices_per_run:
            hint = " Set their number with --cpu_devices." if self.on_cpu else ""
            raise InputError(
                f"devices_per_run is {self.devices_per_run}, which does not divide this host's "
                f"{len(self.devices)} devices.{hint}"
            )
        if self.stream not in (None, False, True):
            raise InputError(f"stream must be True, False or None, not {self.stream!r}.")

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @functools.cached_property
    def budget(self) -> int:
        """In bytes. By default 3/4 of an accelerator's free memory, or half of the host's."""
        if self.memory_gb is not None:
            return int(self.memory_gb * 1e9)
        if (free := free_memory(self.devices[0])) is not None:
            return free * 3 // 4
        return available_memory() // 2

    @functools.cached_property
    def held_bytes(self) -> float:
        """The most data on disk to load, which leaves half of the budget for the runs."""
        if self.stream is not None:
            return 0 if self.stream else math.inf
        if self.on_cpu:
            return self.budget // (2 * len(self.devices))
        return (
            min(self.budget, math.inf if is_described(self.devices[0]) else available_memory()) / 2
        )

    @property
    def window_bytes(self) -> int:
        return min(_WINDOW_BYTES, self.budget // 32)

    def refusal(self, need: str, remedy: str = "the size of the data or the model") -> InputError:
        budget = format_bytes(self.budget)
        return InputError(
            f"{need}, but the budget is {budget}. Lower {remedy}, or raise memory_gb."
        )


class Room(NamedTuple):
    """The most that a program's chunks may have. The runs and rows are those of each device."""

    devices: int
    runs: int
    rows: int
    streams: bool = False


class Layout(NamedTuple):
    """The shape of some programs' chunks, and the blocks, which may have too few rows for one."""

    devices: int
    rows_per_device: int
    widths: dict[Program, int]
    blocks: list[list[Row]]
    streams: bool = False

    @property
    def rows(self) -> int:
        return self.devices * self.rows_per_device

    @property
    def runs_per_device(self) -> int:
        return self.rows_per_device * max(self.widths.values())

    @property
    def family(self) -> Family:
        return next(iter(self.widths)).family

    def of(self, programs: list[Program]) -> "Layout":
        """The layout with only these of its programs, whose chunks keep their shapes."""
        blocks = [[_only(row, programs) for row in block] for block in self.blocks]
        widths = {program: self.widths[program] for program in programs}
        return self._replace(widths=widths, blocks=[block for block in blocks if block[0]])

    def over(self, work: Work) -> "Layout":
        """The layout with chunks of the same shapes, for its programs' part of other work."""
        rows = {name: _only(row, [*self.widths]) for name, row in work.items()}
        groups = _group_rows({name: row for name, row in rows.items() if row}, self.widths)
        return self._replace(blocks=_blocks(groups, self.rows))


class Sized(NamedTuple):
    """The layouts, by what the traces show of the runs' sizes. Compiling may yet shrink them."""

    planned: Planned
    limits: Limits
    layouts: list[Layout]


def size(planned: Planned, limits: Limits) -> Sized:
    """Lays out the largest chunks that are useful, or those of `limits.chunk_size`."""
    layouts = []
    with planned.identified.tracing():
        for family, work in planned.work.items():
            if family:
                layouts += arrange(work, _first_rooms(work, limits))
    return Sized(planned, limits, layouts)


def arrange(work: Work, rooms: dict[Program, Room]) -> list[Layout]:
    """A layout for each set of these programs that have the same room."""
    layouts = []
    for room in dict.fromkeys(rooms.values()):
        programs = [program for program in rooms if rooms[program] == room]
        rows = {name: _only(row, programs) for name, row in work.items()}
        layouts.append(lay_out({name: row for name, row in rows.items() if row}, *room))
    return layouts


def _only(row: Row, programs: list[Program]) -> Row:
    return {turn: runs for turn, runs in row.items() if turn[0] in programs}


def _first_rooms(work: Work, limits: Limits) -> dict[Program, Room]:
    counts: collections.Counter[Program] = collections.Counter()
    for row in work.values():
        for (program, _), runs in row.items():
            counts[program] += len(runs)
    rooms = {}
    for program, count in counts.items():
        on_disk = sum(source.nbytes for source in program.family.on_disk)
        streams = program.can_stream and on_disk > limits.held_bytes
        rooms[program] = _first_room(program, count, limits, streams)
    if limits.on_cpu:
        # Its caches set these sizes, and generating the data once gains more than finer ones.
        mapped = {program: room for program, room in rooms.items() if not program.takes_turns}
        least = min((room.runs for room in mapped.values()), default=1)
        rows = min((room.rows for room in mapped.values()), default=1)
        rooms |= {p: room._replace(runs=least, rows=rows) for p, room in mapped.items()}
    return rooms


def _first_room(program: Program, count: int, limits: Limits, streams: bool) -> Room:
    """For a program with this many runs to do."""
    shared, own = _data_bytes(program.family, streams)
    state = size_in_bytes(program.state_shapes) + 1
    if shared + own + state > limits.budget:
        sizes = f"{format_bytes(shared + own)} for its data and {format_bytes(state)} for its state"
        raise limits.refusal(f"One run needs at least {sizes}")
    teams = len(limits.devices) // limits.devices_per_run
    devices, left = min(teams, limits.chunk_size or teams), limits.budget - shared
    rows = _CPU_DATA_BYTES // (own + 1) if limits.on_cpu else left // (2 * own + 1)
    if streams:
        each = sum(source.nbytes // len(source) for source in program.family.on_disk)
        rows = 1 if program.takes_turns else min(rows, limits.window_bytes // (_WINDOW_ROWS * each))
    if limits.on_cpu and program.takes_turns and not streams:
        runs = rows = 1  # A CPU loses nothing by a call for each run.
    elif limits.chunk_size:
        runs, rows = limits.chunk_size // devices, limits.chunk_size
    elif program.takes_turns:
        runs = max(_IN_TURN_BYTES // state, _SHARING_RUNS * streams)
        runs = min(runs, left // (8 * state * (len(limits.devices) if limits.on_cpu else 1)))
    elif limits.on_cpu:
        runs = min(max(_CPU_RUN_BYTES // (shared + own + state), _CPU_RUNS[0]), _CPU_RUNS[1])
        runs = min(runs, max(_CPU_STATE_BYTES[0] // state, _CPU_FEWEST_TRIALS))
        rows = min(rows, _CPU_STATE_BYTES[1] // state)
    else:
        runs = left // (2 * state + footprint(program))
        # Programs whose runs all fit then have the same room, and share their data.
        runs = _ACCELERATOR_RUNS if runs * devices >= count else runs
    return Room(
        devices, min(max(runs, 1), limits.chunk_size or _ACCELERATOR_RUNS), max(rows, 1), streams
    )


def shrink(program: Program, layout: Layout, limits: Limits, needed: int, copies: int) -> Room:
    """Room that should fit a program which needs too many bytes in this layout, or a refusal.

    `copies` is the number of the layout's devices that share the memory.
    """
    runs, need = layout.rows_per_device * layout.widths[program], format_bytes(needed)
    room = Room(layout.devices, runs, layout.rows_per_device, layout.streams)
    if limits.chunk_size and room.devices * runs > 1:
        raise limits.refusal(f"A chunk of {room.devices * runs:,} runs needs {need}", "chunk_size")
    fixed = sum(_data_bytes(program.family, layout.streams)) * copies
    if program.takes_turns:
        # Runs that take turns share their activations' memory, and each has its state at least.
        each = size_in_bytes(program.state_shapes) * copies + 1
        fewer = runs - math.ceil((needed - limits.budget) / each)
    else:
        fewer = min(int(0.9 * runs * (limits.budget - fixed) / max(needed - fixed, 1)), runs - 1)
    on_disk = sum(source.nbytes for source in program.family.on_disk) * copies
    may_stream = program.can_stream and not layout.streams and limits.stream is None
    if may_stream and fewer < 1 and on_disk >= min(needed - limits.budget, needed / 10):
        return _first_room(program, runs, limits, streams=True)._replace(runs=1)
    if runs > 1:
        return room._replace(runs=max(fewer, 1))
    if room.devices > 1 and copies > 1:
        return room._replace(devices=max(room.devices * limits.budget // needed, 1))
    raise limits.refusal(f"One run needs {need}")


def _data_bytes(family: Family, streams: bool) -> tuple[int, int]:
    """What a device holds of the data for all rows, and for each."""
    shared, own = family.divide(family.data_shapes)
    return size_in_bytes(family.without_disk(shared) if streams else shared), size_in_bytes(own)


def lay_out(
    work: Work, devices: int, runs_per_device: int, max_rows: int, streams: bool = False
) -> Layout:
    """The layout with the least padding among those near the limits, which are per device."""
    longest: dict[Program, int] = {}
    for row in work.values():
        for (program, _), runs in row.items():
            # A race's chunks are cut for its last rung, so that one compilation serves them all.
            count = survivors(len(runs), RUNGS) if runs[0].trial.race else len(runs)
            longest[program] = max(longest.get(program, 0), count)
            if runs[0].trial.race:
                max_rows = min(max_rows, math.ceil(len(work) / devices))
    # With fewer seeds than devices, a seed's trials are spread over several rows.
    seeds = len(work) // len({source.shared_id for source, _ in work})
    widths = {p: _width(count, seeds, devices, runs_per_device) for p, count in longest.items()}

    groups = _group_rows(work, widths)
    sizes = [len(group) for group in groups]
    devices = min(devices, max(sizes))
    most = min(runs_per_device // max(widths.values()), max_rows, math.ceil(max(sizes) / devices))

    def padded_rows(per_device: int) -> int:
        return sum(math.ceil(size / (devices * per_device)) * per_device for size in sizes)

    per_device = min(range(most, most // 2, -1), key=padded_rows)
    return Layout(devices, per_device, widths, _blocks(groups, devices * per_device), streams)


def _blocks(groups: list[list[Row]], rows: int) -> list[list[Row]]:
    return [group[at : at + rows] for group in groups for at in range(0, len(group), rows)]


def _width(trials: int, seeds: int, devices: int, runs_per_device: int) -> int:
    """The trials in a row: as many as fit, unless narrower rows leave the devices less idle."""
    fewest = max(math.ceil(trials / runs_per_device), devices // seeds)
    widths = [math.ceil(trials / pieces) for pieces in range(fewest, fewest + devices)]
    lanes = [width * math.ceil(seeds * math.ceil(trials / width) / devices) for width in widths]
    return next(w for w, count in zip(widths, lanes, strict=True) if count <= 1.1 * min(lanes))


def _group_rows(work: Work, widths: dict[Program, int]) -> list[list[Row]]:
    """Rows no wider than `widths`, grouped so that those of a group can fill the same chunks."""
    groups: dict[object, list[Row]] = {}
    for (source, _), whole in work.items():
        pieces: dict[int, Row] = {}
        for (program, start), runs in whole.items():
            width = widths[program]
            for index, at in enumerate(range(0, len(runs), width)):
                pieces.setdefault(index, {})[program, start] = runs[at : at + width]
        for row in pieces.values():
            groups.setdefault((frozenset(row), source.shared_id), []).append(row)
    return list(groups.values())


def format_bytes(count: float) -> str:
    """Decimal megabytes or gigabytes.

    >>> format_bytes(2_500_000), format_bytes(3.2e12)
    ('2.5 MB', '3,200.0 GB')
    """
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"
