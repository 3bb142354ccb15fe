"""Cuts the runs that are left into chunks of one shape.

A chunk is rows by width. A row is one seed's copy of the data and some trials that train on it, and
the rows are split over the devices. A block of rows is generated once, and each program of its
family takes a turn on it.
"""

import dataclasses
import math
from typing import NamedTuple

from ood_jax.sweep.plan import Program, Source, Work


class Row(NamedTuple):
    source: Source
    seed: int
    trials: dict[tuple[Program, int], list[int]]  # By program and starting step.


@dataclasses.dataclass(frozen=True)
class Layout:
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


def lay_out(work: Work, devices: int, runs_per_device: int, max_rows: int) -> Layout:
    """The layout with the least padding among those near the limits, which are per device."""
    longest: dict[Program, int] = {}
    for trials in work.values():
        for (program, _), positions in trials.items():
            longest[program] = max(longest.get(program, 0), len(positions))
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
    for (source, seed), trials in work.items():
        rows: list[Row] = []
        for (program, start), positions in trials.items():
            width = widths[program]
            for index, at in enumerate(range(0, len(positions), width)):
                if index == len(rows):
                    rows.append(Row(source, seed, {}))
                rows[index].trials[program, start] = positions[at : at + width]
        for row in rows:
            groups.setdefault((frozenset(row.trials), source.shared_id), []).append(row)
    return list(groups.values())
