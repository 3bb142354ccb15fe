"""Rows of features on disk, each under the fingerprint of its image.

A part appears whole, by a rename, and is never changed. So a kill or a second launch cannot spoil
the store, and a changed or added image costs one row. The cache has a folder of parts per model.
"""

import contextlib
import pathlib
import time
import uuid
import weakref
import zipfile

import numpy as np

from ood_jax.data.readers import caches, npy
from ood_jax.errors import InputError
from ood_jax.files import replacing

_DAMAGE = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)
# Exact, since the cache may be a folder that also holds the user's own files.
_PARTS = f"{'[0-9a-f]' * 20}/{'[0-9]' * 20}-{'[0-9a-f]' * 8}.npz"
_open_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()


class Store:
    """The parts in one folder, as they are seen by the images with these fingerprints [N]."""

    def __init__(self, folder: pathlib.Path, fingerprints: np.ndarray) -> None:
        self.folder, self._fingerprints = folder, fingerprints
        self._order = np.argsort(fingerprints)
        self._parts: list[pathlib.Path] = []
        self._verified: dict[tuple[pathlib.Path, str], npy.Header | None] = {}
        self._places = np.full((2, len(fingerprints)), -1, np.int32)  # Each image's part and row.
        # The oldest first, so that a row that two launches computed stays the same one.
        for path in sorted(folder.iterdir()) if folder.is_dir() else []:
            with contextlib.suppress(*_DAMAGE):  # Its rows are then computed again.
                if path.suffix == ".npz":
                    self._note(path, _member(path, "fingerprints"))
        caches.mark_used(self._parts)
        _open_stores.add(self)

    def missing(self) -> np.ndarray:
        """The positions of the images that no part has, each distinct image once."""
        absent = np.flatnonzero(self._places[0] < 0)
        return np.sort(absent[np.unique(self._fingerprints[absent], return_index=True)[1]])

    def add(self, positions: np.ndarray, stages: list[np.ndarray]) -> None:
        """Writes the features of the images at these positions as one part."""
        path = self.folder / f"{time.time_ns():020}-{uuid.uuid4().hex[:8]}.npz"
        with replacing(path) as temporary, temporary.open("wb") as file:
            np.savez(file, *stages, fingerprints=self._fingerprints[positions])
        self._note(path, self._fingerprints[positions])
        caches.mark_used(self._parts)  # An extraction may last for days.

    def read(self, stage: int, images: np.ndarray, out: np.ndarray) -> None:
        """Fills out[len(images), D] with one stage's features of the images at these positions."""
        caches.mark_used(self._parts)
        parts, rows = self._places[:, images]
        by_part = np.argsort(parts, kind="stable")
        used, starts = np.unique(parts[by_part], return_index=True)
        for part, positions in zip(used, np.split(by_part, starts[1:]), strict=False):
            path = self._parts[part]
            try:
                out[positions] = self._rows(path, f"arr_{stage}", rows[positions])
            except _DAMAGE as error:
                raise InputError(
                    f"The cached features in {path} are damaged ({error}). Delete that file, and "
                    "they are computed again."
                ) from error

    def _rows(self, path: pathlib.Path, name: str, rows: np.ndarray) -> np.ndarray:
        """The first read takes the whole member, which verifies it. Later ones take their rows."""
        if header := self._verified.get((path, name)):
            return npy.read_rows(path, header, rows)
        whole = _member(path, name)
        with zipfile.ZipFile(path) as archive:
            self._verified[path, name] = npy.member_header(archive, f"{name}.npy")
        return whole[rows]

    def trim_cache(self) -> None:
        """Brings the whole cache within its limit, and spares what this process can still read."""
        for store in _open_stores:
            caches.mark_used(store._parts)
        caches.trim(self.folder.parent.glob(_PARTS))

    def make_folder(self) -> None:
        """Refuses a cache that cannot be made, before anything is computed for it."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot write features to {self.folder}: {error.strerror}. Choose another cache."
            ) from error

    def _note(self, path: pathlib.Path, held: np.ndarray) -> None:
        starts, stops = (
            np.searchsorted(self._fingerprints, held, side, self._order)
            for side in ("left", "right")
        )
        is_used = False
        for row in np.flatnonzero(stops > starts):
            positions = self._order[starts[row] : stops[row]]
            if self._places[0, positions[0]] < 0:
                self._places[0, positions], self._places[1, positions] = len(self._parts), row
                is_used = True
        if is_used:
            self._parts.append(path)


def _member(path: pathlib.Path, name: str) -> np.ndarray:
    with path.open("rb") as file, np.load(file) as archive:
        return archive[name]
