"""What stage 4 gives: compiled programs with their layout, and the memory that they need."""

from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ood_jax.sweep.footprint import size_in_bytes
from ood_jax.sweep.groups import Family, Program
from ood_jax.sweep.stages.size import Layout

BY_ROW, EVERYWHERE = PartitionSpec("rows"), PartitionSpec()
# So many windows of streamed rows are fetched while one is in use.
WINDOWS_AHEAD = 2

Executable = Future[jax.stages.Compiled]


class Streamed(NamedTuple):
    """The functions of `sweep/streamed.py` for one program, compiled.

    `sizes` has the rows in the windows of each, for each array on disk.
    """

    reads: Executable
    train: Executable
    open: Executable
    blocks: Executable
    close: Executable
    sizes: dict[Executable, list[int]]


class Job(NamedTuple):
    """Programs that take turns on the same blocks of data, and what generates that data.

    `programs` has what trains each, which also evaluates unless the program is in `streams`.
    """

    family: Family
    layout: Layout
    mesh: Mesh
    generator: Executable | None
    programs: dict[Program, Executable]
    streams: Mapping[Program, Streamed]

    @property
    def executables(self) -> list[Executable]:
        streamed = (one for stream in self.streams.values() for one in stream[:-1])
        return [*dict.fromkeys(filter(None, [*self.programs.values(), *streamed, self.generator]))]

    @property
    def bytes_needed(self) -> int:
        """What the largest program needs of one memory."""
        return max(map(self.bytes_of, self.programs))

    def bytes_of(self, program: Program) -> int:
        """What one program needs of one memory. CPU devices share theirs."""
        last = self.programs[program]
        per_device = _bytes_used(last)
        if stream := self.streams.get(program):
            last = stream.close
            state = size_in_bytes(stream.train.result().out_info) // self.layout.devices
            calls = [*map(_bytes_used, (stream.open, last)), _bytes_used(stream.blocks) + state]
            per_device = max(per_device, *calls) + WINDOWS_AHEAD * self._window_bytes(stream)
        if self.generator:
            per_device = max(per_device, _bytes_used(self.generator))
        # Each run's best unrecorded values wait on the host, whose memory this bounds too.
        per_device += size_in_bytes(last.result().out_info[-1]) // self.layout.devices
        return per_device * self.copies

    @property
    def copies(self) -> int:
        """How many of its devices share one memory."""
        return self.mesh.size if self.mesh.devices.flat[0].platform == "cpu" else 1

    def of(self, programs: list[Program]) -> "Job":
        """The job with only these of its programs."""
        return self._replace(
            layout=self.layout.of(programs),
            programs={program: self.programs[program] for program in programs},
            streams={program: self.streams[program] for program in programs if self.streams},
        )

    def put(self, tree: Any, spec: PartitionSpec = BY_ROW) -> Any:
        """Moves arrays to the devices."""
        return jax.device_put(tree, NamedSharding(self.mesh, spec))

    def _window_bytes(self, stream: Streamed) -> int:
        each = [source.nbytes // len(source) for source in self.family.on_disk]
        windows = (sum(map(int.__mul__, sizes, each)) for sizes in stream.sizes.values())
        return self.layout.rows_per_device * max(windows)


def _bytes_used(executable: Executable) -> int:
    if (use := executable.result().memory_analysis()) is None:
        return 0
    kept = use.argument_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes
    return kept + use.temp_size_in_bytes
