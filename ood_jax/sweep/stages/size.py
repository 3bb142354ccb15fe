"""Stage 3: cuts each family's runs into chunks of one shape, which should fit in memory.

A chunk is rows by width. A row is one seed's copy of the data and some trials that train on it, and
the rows are split over the devices. A block of rows is generated once, and each program of its
family takes a turn on it.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from ood_jax.errors import InputError, require_count
from ood_jax.host_memory import available_memory
from ood_jax.sweep.cards import free_memory
from ood_jax.sweep.groups import Family, Program
from ood_jax.sweep.stages.plan import Planned, Row, Work

# A CPU is fastest on chunks that stay in its caches, whatever the budget allows.
_CPU_DATA_BYTES = 4 * 2**20
_CPU_RUN_BYTES = 128 * 2**20
_CPU_RUNS = (32, 4096)
_ACCELERATOR_RUNS = 16_384


@dataclasses.dataclass(frozen=True)
class Limits:
    """The devices that a sweep may use, and what its caller allows a chunk."""

    devices: Sequence[Any]
    chunk_size: int | None = None
    memory_gb: float | None = None

    def __post_init__(self) -> None:
        if self.chunk_size is not None:
            require_count("chunk_size", self.chunk_size)
        if self.memory_gb is not None and not 0 < self.memory_gb < math.inf:
            raise InputError(f"memory_gb must be a positive number, not {self.memory_gb!r}.")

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

    def refusal(self, need: str, remedy: str = "the size of the data or the model") -> InputError:
        budget = format_bytes(self.budget)
        return InputError(
            f"{need}, but the budget is {budget}. Lower {remedy}, or raise memory_gb."
        )


class Layout(NamedTuple):
    """The shape of a family's chunks, and its blocks. A block may have too few rows to fill one."""

    devices: int
    rows_per_device: int
    widths: dict[Program, int]
    blocks: list[list[Row]]

    @property
    def rows(self) -> int:
        return self.devices * self.rows_per_device

    @property
    def runs_per_device(self) -> int:
        return self.rows_per_device * max(self.widths.values())


class Sized(NamedTuple):
    """Each family's layout, by the sizes of its data and states. Compiling may yet shrink it."""

    planned: Planned
    limits: Limits
    layouts: dict[Family, Layout]


def size(planned: Planned, limits: Limits) -> Sized:
    """Lays out the largest chunks that are useful, or those of `limits.chunk_size`."""
    with planned.identified.tracing():
        layouts = {
            family: _first_layout(family, work, limits)
            for family, work in planned.work.items()
            if family
        }
    return Sized(planned, limits, layouts)


def _first_layout(family: Family, work: Work, limits: Limits) -> Layout:
    programs = {program for row in work.values() for program, _ in row}
    state = max(size_in_bytes(program.state_shapes) for program in programs)
    data = size_in_bytes(family.data_shapes)
    if data + state > limits.budget:
        sizes = f"{format_bytes(data)} for its data and {format_bytes(state)} for its state"
        raise limits.refusal(f"One run needs at least {sizes}")
    devices = min(len(limits.devices), limits.chunk_size or len(limits.devices))
    data_per_row = size_in_bytes(family.divide(family.data_shapes)[1])
    if limits.on_cpu and any(program.convolves for program in programs):
        runs, rows = 1, 1  # Convolutions are fastest there with one run per device at a time.
    elif limits.chunk_size:
        runs, rows = limits.chunk_size // devices, limits.chunk_size
    elif limits.on_cpu:
        runs = min(max(_CPU_RUN_BYTES // (data + state + 1), _CPU_RUNS[0]), _CPU_RUNS[1])
        rows = max(_CPU_DATA_BYTES // (data_per_row + 1), 1)
    else:
        runs = min(max(limits.budget // (2 * state + 1), 1), _ACCELERATOR_RUNS)
        rows = max(limits.budget // (2 * data_per_row + 1), 1)
    return lay_out(work, devices, runs, rows)


def shrink(layout: Layout, work: Work, limits: Limits, needed: int) -> Layout:
    """A smaller layout in place of one that needs too many bytes, or else a refusal."""
    devices, runs, need = layout.devices, layout.runs_per_device, format_bytes(needed)
    if limits.chunk_size and devices * runs > 1:
        raise limits.refusal(f"A chunk of {devices * runs:,} runs needs {need}", "chunk_size")
    share = 0.9 * limits.budget / needed
    if runs > 1:
        runs = max(int(runs * share), 1)
    elif devices > 1 and limits.on_cpu:
        devices = max(int(devices * share), 1)
    else:
        raise limits.refusal(f"One run needs {need}")
    return lay_out(work, devices, runs, layout.rows_per_device)


def lay_out(work: Work, devices: int, runs_per_device: int, max_rows: int) -> Layout:
    """The layout with the least padding among those near the limits, which are per device."""
    longest: dict[Program, int] = {}
    for row in work.values():
        for (program, _), runs in row.items():
            longest[program] = max(longest.get(program, 0), len(runs))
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
    rows = devices * per_device
    blocks = [group[at : at + rows] for group in groups for at in range(0, len(group), rows)]
    return Layout(devices, per_device, widths, blocks)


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


def size_in_bytes(shapes: Any) -> int:
    """That of all the arrays with these shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
