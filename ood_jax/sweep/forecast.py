"""What a dry run says of a compiled sweep."""

from ood_jax.sweep.cards import card_of
from ood_jax.sweep.estimates import Estimate, estimate
from ood_jax.sweep.stages.compile import Compiled
from ood_jax.sweep.stages.size import Limits, format_bytes


def forecast(compiled: Compiled, limits: Limits) -> list[str]:
    """Lines on the sweep's runs, compilations and memory, and on a known card its time."""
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
    if jobs and (card := card_of(limits.devices[0])):
        with identified.tracing():
            lines += _time(estimate(jobs, card))
    if identified.is_unread:
        lines.append("The data on disk was not read, so any finished runs on it are not counted.")
    return lines


def format_seconds(seconds: float) -> str:
    """Two figures, in the largest unit of which there are at least two.

    >>> [*map(format_seconds, (0.0123, 100, 4000, 9000, 1e7))]
    ['0.012 s', '100 s', '67 min', '2.5 h', '120 days']
    """
    units = (86_400, "days"), (3600, "h"), (60, "min")
    size, unit = next((pair for pair in units if seconds >= 2 * pair[0]), (1, "s"))
    return f"{float(f'{seconds / size:.2g}'):,g} {unit}"


def _time(found: Estimate) -> list[str]:
    cost = found.cost
    lines = [
        f"Estimated time: at least {format_seconds(cost.seconds)}, if every kernel ran at the "
        "card's full rates",
        f"  Each device: {cost.flops:.2g} operations in products, {cost.bytes:.2g} bytes "
        f"moved, {cost.kernels:,.0f} kernels",
        "  Not counted: compiling, launching those kernels, and all work on the host",
    ]
    if found.rows_read:
        lines.append(
            f"  The host reads up to {found.rows_read:,} rows from disk, or "
            f"{found.rows_read / cost.seconds:,.0f} a second to keep up"
        )
    return lines
