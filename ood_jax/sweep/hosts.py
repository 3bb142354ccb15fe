"""Brings the workdirs of `jax.distributed` processes into step. They need not share a disk."""

import json
import zlib

import jax
import numpy as np
from jax.experimental import multihost_utils

from ood_jax.errors import InputError
from ood_jax.sweep.identity import digest, run_id
from ood_jax.sweep.plan import Plan
from ood_jax.sweep.workdir import Workdir, to_line


def exchange_records(plan: Plan, workdir: Workdir) -> None:
    """Leaves every host with every finished run of the plan. All hosts must call it together."""
    if len(set(_gather(digest([list(plan.configs), plan.seeds]).encode()))) > 1:
        raise InputError(
            "The hosts were given different sweeps. Run one command on all of them, with the same "
            "code and libraries."
        )
    # All hosts have now finished writing, so a shared disk leaves nothing to send.
    workdir.refresh(plan.configs)
    trial_ids = workdir.with_accepted(plan.configs)
    runs = [run_id(trial_id, seed) for trial_id in trial_ids for seed in plan.seeds]
    mine = np.array([run in workdir.records for run in runs])
    held = np.stack([np.frombuffer(flags, bool) for flags in _gather(mine.tobytes())])
    mine_to_send = mine & ~held.all(axis=0) & (held.argmax(axis=0) == jax.process_index())
    lines = [to_line(workdir.records[runs[run]]) for run in np.flatnonzero(mine_to_send)]
    for message in _gather("".join(lines).encode()):
        records = workdir.parse(message.splitlines(), set(trial_ids), workdir.path)
        if new := [record for record in records if record.run_id not in workdir.records]:
            workdir.add(new)


def pool_accepted(accepted: dict[str, list[str]]) -> dict[str, list[str]]:
    """The stale trials that any host has accepted. All hosts must call it together."""
    pooled: dict[str, list[str]] = {}
    for message in _gather(json.dumps(accepted).encode()):
        for trial_id, stale in json.loads(message).items():
            pooled[trial_id] = [*dict.fromkeys([*pooled.get(trial_id, ()), *stale])]
    return pooled


def _gather(message: bytes) -> list[bytes]:
    """Every host's message."""
    packed = np.frombuffer(zlib.compress(message), np.uint8)
    sizes = multihost_utils.process_allgather(np.int32(len(packed)))
    rows = multihost_utils.process_allgather(np.pad(packed, (0, sizes.max() - len(packed))))
    return [zlib.decompress(row[:size].tobytes()) for row, size in zip(rows, sizes, strict=True)]
