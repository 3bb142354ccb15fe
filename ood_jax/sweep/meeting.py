"""Exchanges bytes among hosts, through the key-value store of JAX's coordination service.

Hosts never train one run together, so they need no collectives, which give up on a host that is
late. A wait here has no limit. It cannot hang, since a host that stops says so in the store, and
JAX ends every process once one of them misses its heartbeats.
"""

import logging
import time
import zlib
from collections.abc import Callable, Collection
from typing import Any

from ood_jax.errors import InputError, some

_LOGGER = logging.getLogger(__name__)
_PART_BYTES = 2**21  # Within gRPC's default limit on a message.
_POLL_SECONDS = 0.5  # The longest pause. A blocking call would keep Python from handling signals.
_QUIET_SECONDS = 30  # How long a wait may be before it is announced.
_ENDED = "ood_jax/ended"


class Meeting:
    """One piece of work that all hosts share, such as a sweep. Each must give it the same name.

    Attributes:
        has_left: Whether this host has gone on alone.
    """

    def __init__(self, client: Any, index: int, count: int, name: str) -> None:
        self._client, self._index, self._count = client, index, count
        self._root, self._round = f"ood_jax/meetings/{name}", 0
        self._asked, self._reasons = -_POLL_SECONDS, dict[int, str]()
        self.has_left = False

    def exchange(self, message: bytes) -> list[bytes]:
        """Every host's message, once each has one. It fails if a host has left without."""
        self._round += 1
        folder, packed = f"{self._root}/{self._round}", zlib.compress(message, 1)
        starts = range(0, len(packed), _PART_BYTES)
        for part, start in enumerate(starts):
            content = packed[start : start + _PART_BYTES]
            self._client.key_value_set_bytes(f"{folder}/parts/{self._index}/{part}", content)
        self._client.key_value_set(f"{folder}/ready/{self._index}", str(len(starts)))

        def arrived() -> Collection[int]:
            gone, ready = self._gone(), self._read(f"{folder}/ready")  # A host may post and go.
            if reasons := {gone[host] for host in gone.keys() - ready.keys()}:
                self._post(f"{self._root}/left", reason := min(reasons))
                raise InputError(
                    f"{reason} Finished runs and checkpoints are kept. Run the same command again "
                    "on every host."
                )
            return ready.keys()

        self._wait(arrived)
        # Every host has come to this round, and so has read the last one.
        for kind in ("parts", "ready"):
            self._client.key_value_delete(f"{self._root}/{self._round - 1}/{kind}/{self._index}")
        messages, get = [], self._client.key_value_try_get_bytes
        for host, parts in sorted(self._read(f"{folder}/ready").items()):
            contents = (get(f"{folder}/parts/{host}/{part}") for part in range(int(parts)))
            messages.append(zlib.decompress(b"".join(contents)))
        return messages

    def leave(self, reason: str) -> None:
        """Tells the others not to wait for this host here. The reason follows "Host N"."""
        self._post(f"{self._root}/left", self._sentence(reason))

    def is_abandoned(self) -> bool:
        """Whether a host has left. It is cheap enough to ask at every evaluation."""
        if not self._reasons and time.monotonic() - self._asked >= _POLL_SECONDS:
            self._reasons, self._asked = self._gone(), time.monotonic()
        return bool(self._reasons)

    def end(self, reason: str) -> None:
        """Tells the others that this host has left this meeting and all later ones."""
        if self._index not in self._read(_ENDED):
            self._post(_ENDED, self._sentence(reason))

    def wait_for_all_to_end(self) -> None:
        """JAX's own wait as a process exits lasts five minutes, and then aborts the others."""
        self._wait(lambda: self._read(_ENDED).keys())

    def _gone(self) -> dict[int, str]:
        return self._read(_ENDED) | self._read(f"{self._root}/left")

    def _sentence(self, reason: str) -> str:
        text = f"Host {self._index} {reason[:2000].rstrip('.')}."
        return text.encode(errors="replace").decode()

    def _post(self, folder: str, reason: str) -> None:
        if folder == _ENDED or not self.has_left:
            self._client.key_value_set(f"{folder}/{self._index}", reason, allow_overwrite=True)
        self.has_left = True

    def _read(self, folder: str) -> dict[int, str]:
        entries = self._client.key_value_dir_get(folder)
        return {int(key.rpartition("/")[2]): value for key, value in entries}

    def _wait(self, arrived: Callable[[], Collection[int]]) -> None:
        began, is_announced = time.monotonic(), False
        while absent := sorted({*range(self._count)} - {*arrived()}):
            waited = time.monotonic() - began
            if waited > _QUIET_SECONDS and not is_announced:
                _LOGGER.warning("Waiting for these hosts: %s.", some([*map(str, absent)]))
                is_announced = True
            time.sleep(min(0.002 + waited / 10, _POLL_SECONDS))
