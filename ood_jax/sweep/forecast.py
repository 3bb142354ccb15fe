"""What a dry run says of a compiled sweep."""

from ood_jax.sweep.stages.compile import Compiled
from ood_jax.sweep.stages.size import Limits, format_bytes


def forecast(compiled: Compiled, limits: Limits) -> list[str]:
    """Lines on the sweep's runs, compilations and memory."""
    planned, jobs = compiled.planned, compiled.jobs
    identified = planned.identified
    memory = max((job.bytes_needed for job in jobs), default=0)
    lines = [
        f"Runs: {identified.run_count:,} ({len(identified.distinct):,} settings by "
        f"{len(identified.seeds):,} seeds); {planned.finished:,} finished, "
        f"{planned.to_do:,} to do here",
        f"Compilations: {len({executable for job in jobs for executable in job.executables})}",
        f"Memory: {format_bytes(memory)} at most, of a budget of {format_bytes(limits.budget)}",
    ]
    rows = planned.work.get(None, {}).values()
    if on_host := sum(len(runs) for row in rows for runs in row.values()):
        lines.append(f"  On the host, one at a time: {on_host:,} runs, which need no compilation")
    for job in jobs:
        layout = job.layout
        lines.append(
            f"  Chunks: {sum(len(block[0]) for block in layout.blocks):,}; runs in each: up to "
            f"{layout.devices * layout.runs_per_device:,}; {limits.devices[0].device_kind} "
            f"devices: {job.mesh.size}; memory: {format_bytes(job.bytes_needed)}"
        )
        if layout.streams:
            on_disk = format_bytes(sum(source.nbytes for source in job.family.on_disk))
            lines[-1] += f"; {on_disk} of data is streamed"
    if identified.is_unread:
        lines.append("The data on disk was not read, so any finished runs on it are not counted.")
    return lines
