"""Shares a sweep among `jax.distributed` processes, or hosts, which need not share a disk."""

import contextlib
import itertools
import json
import signal
import threading
import zlib
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils

from ood_jax.errors import InputError, require_count
from ood_jax.sweep.identity import digest, run_id
from ood_jax.sweep.kept import Place, Shelf
from ood_jax.sweep.meeting import Meeting
from ood_jax.sweep.workdir import Workdir, to_line

_numbers = itertools.count()
_meeting: Meeting | None = None


def meet(name: str) -> Meeting | None:
    """A meeting of all hosts; or None if there is one host, or JAX's store cannot be reached."""
    if jax.process_count() == 1:
        return None
    from ood_jax.cpu import coordination

    store = coordination.store()
    return Meeting(store[0], jax.process_index(), jax.process_count(), name) if store else None


@contextlib.contextmanager
def together() -> Iterator[None]:
    """For a sweep, which all hosts start. An error on this one reaches the others."""
    global _meeting
    if jax.process_count() == 1:
        yield
        return
    if threading.current_thread() is threading.main_thread():
        # JAX's preemption service catches it unknown to Python, and leaves the process running.
        handler = signal.getsignal(signal.SIGTERM)
        signal.signal(signal.SIGTERM, signal.SIG_DFL if handler is None else handler)
    _meeting = meet(f"sweep-{next(_numbers)}")
    try:
        yield
    except BaseException as error:
        leave(reason_of(error))
        raise
    finally:
        _meeting = None


def reason_of(error: BaseException) -> str:
    """What the other hosts are told, after "Host N"."""
    if isinstance(error, KeyboardInterrupt):
        return "was interrupted"
    return f"failed: {str(error) or repr(error)}"


def leave(reason: str) -> None:
    """Goes on alone in this sweep. The other hosts stop, and give the reason after "Host N"."""
    if _meeting:
        _meeting.leave(reason)


def is_abandoned() -> bool:
    """Whether a host has left this sweep, which then cannot be finished."""
    return bool(_meeting and _meeting.is_abandoned())


def exchange(message: bytes) -> list[bytes]:
    """Every host's message; or only this one's, once it has left."""
    if _meeting:
        return [message] if _meeting.has_left else _meeting.exchange(message)
    if jax.process_count() == 1:
        return [message]
    # JAX's private names have moved. On CPUs, all hosts must now come within 30 seconds.
    packed = np.frombuffer(zlib.compress(message), np.uint8)
    sizes = multihost_utils.process_allgather(np.int32(len(packed)))
    rows = multihost_utils.process_allgather(np.pad(packed, (0, sizes.max() - len(packed))))
    return [zlib.decompress(row[:size].tobytes()) for row, size in zip(rows, sizes, strict=True)]


def own_shard(shard: tuple[int, int]) -> tuple[int, int]:
    """This host's part of a shard, as one of more shards."""
    own, shards = shard
    require_count("The shard's index", own, minimum=0)
    require_count("The number of shards", shards)
    if own >= shards:
        raise InputError(f"There is no shard {own}/{shards}: they count from 0 to {shards - 1}.")
    return own * jax.process_count() + jax.process_index(), shards * jax.process_count()


def catch_up(workdir: Workdir, trial_ids: list[str], seeds: list[int], with_hosts: bool) -> None:
    """Reads these runs from the workdir. `with_hosts`, every host ends with all that any has.

    All hosts must then call it together.
    """
    if not with_hosts or jax.process_count() == 1:
        workdir.refresh(trial_ids)
        return
    if len(set(exchange(digest([trial_ids, seeds]).encode()))) > 1:
        raise InputError(
            "The hosts were given different sweeps. Run one command on all of them, with the same "
            "code and libraries."
        )
    # All hosts have now finished writing, so a shared disk leaves nothing to send.
    workdir.refresh(trial_ids)
    trial_ids = workdir.with_accepted(trial_ids)
    runs = [run_id(trial_id, seed) for trial_id in trial_ids for seed in seeds]
    mine = np.array([run in workdir.records for run in runs])
    held = np.stack([np.frombuffer(flags, bool) for flags in exchange(mine.tobytes())])
    mine_to_send = mine & ~held.all(axis=0) & (held.argmax(axis=0) == jax.process_index())
    lines = [to_line(workdir.records[runs[run]]) for run in np.flatnonzero(mine_to_send)]
    for message in exchange("".join(lines).encode()):
        records = workdir.parse(message.splitlines(), set(trial_ids), workdir.path)
        if new := [record for record in records if record.run_id not in workdir.records]:
            workdir.add(new)


def pool_accepted(accepted: dict[str, list[str]]) -> dict[str, list[str]]:
    """The stale trials that any host has accepted. All hosts must call it together."""
    pooled: dict[str, list[str]] = {}
    for message in exchange(json.dumps(accepted).encode()):
        for trial_id, stale in json.loads(message).items():
            pooled[trial_id] = [*dict.fromkeys([*pooled.get(trial_id, ()), *stale])]
    return pooled


def share_files(shelf: Shelf, wanted: list[Place]) -> list[Place]:
    """Gives every host those files that any has, and returns the others. All must call it."""
    asked = (json.loads(message) for message in exchange(json.dumps(wanted).encode()))
    if not (places := sorted({Place(*place) for listed in asked for place in listed})):
        return []
    mine = np.array([shelf.has(place) for place in places])
    held = np.stack([np.frombuffer(flags, bool) for flags in exchange(mine.tobytes())])
    for file in np.flatnonzero(held.any(axis=0) & ~held.all(axis=0)):
        place, sender = places[file], held[:, file].argmax()
        content = exchange(shelf.content(place) if sender == jax.process_index() else b"")[sender]
        if not mine[file]:
            shelf.put(place, content)
    return [places[file] for file in np.flatnonzero(~held.any(axis=0))]
