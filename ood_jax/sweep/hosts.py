"""Shares a sweep among `jax.distributed` processes, which need not share a disk."""

import json
import zlib

import jax
import numpy as np
from jax.experimental import multihost_utils

from ood_jax.errors import InputError, require_count
from ood_jax.sweep.identity import digest, run_id
from ood_jax.sweep.kept import Place, Shelf
from ood_jax.sweep.workdir import Workdir, to_line


def own_shard(shard: tuple[int, int]) -> tuple[int, int]:
    """This host's part of a shard, as one of more shards."""
    index, count = shard
    require_count("The shard's index", index, minimum=0)
    require_count("The number of shards", count)
    if index >= count:
        raise InputError(f"There is no shard {index}/{count}: they count from 0 to {count - 1}.")
    return index * jax.process_count() + jax.process_index(), count * jax.process_count()


def catch_up(workdir: Workdir, trial_ids: list[str], seeds: list[int], with_hosts: bool) -> None:
    """Reads these runs from the workdir. `with_hosts`, every host ends with all that any has.

    All hosts must then call it together.
    """
    if not with_hosts or jax.process_count() == 1:
        workdir.refresh(trial_ids)
        return
    if len(set(_gather(digest([trial_ids, seeds]).encode()))) > 1:
        raise InputError(
            "The hosts were given different sweeps. Run one command on all of them, with the same "
            "code and libraries."
        )
    # All hosts have now finished writing, so a shared disk leaves nothing to send.
    workdir.refresh(trial_ids)
    trial_ids = workdir.with_accepted(trial_ids)
    runs = [run_id(trial_id, seed) for trial_id in trial_ids for seed in seeds]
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


def share_files(shelf: Shelf, wanted: list[Place]) -> list[Place]:
    """Gives every host those files that any has, and returns the others. All must call it."""
    asked = (json.loads(message) for message in _gather(json.dumps(wanted).encode()))
    if not (places := sorted({Place(*place) for listed in asked for place in listed})):
        return []
    mine = np.array([shelf.has(place) for place in places])
    held = np.stack([np.frombuffer(flags, bool) for flags in _gather(mine.tobytes())])
    for index in np.flatnonzero(held.any(axis=0) & ~held.all(axis=0)):
        place, sender = places[index], held[:, index].argmax()
        content = _gather(shelf.content(place) if sender == jax.process_index() else b"")[sender]
        if not mine[index]:
            shelf.put(place, content)
    return [places[index] for index in np.flatnonzero(~held.any(axis=0))]


def _gather(message: bytes) -> list[bytes]:
    """Every host's message."""
    if jax.process_count() == 1:
        return [message]
    packed = np.frombuffer(zlib.compress(message), np.uint8)
    sizes = multihost_utils.process_allgather(np.int32(len(packed)))
    rows = multihost_utils.process_allgather(np.pad(packed, (0, sizes.max() - len(packed))))
    return [zlib.decompress(row[:size].tobytes()) for row, size in zip(rows, sizes, strict=True)]
