"""One array of an .npy file or an .npz, read by rows.

It is not memory-mapped, since mapped pages count as the process's memory.
"""

import math
import os
import pathlib
import shutil
import struct
import zipfile
from typing import IO, NamedTuple

import numpy as np

from ood_jax.data import stored
from ood_jax.data.facts import key_of, remembered, stamp
from ood_jax.data.readers import caches
from ood_jax.errors import InputError
from ood_jax.files import cache_home, replacing, writing
from ood_jax.progress import progress_bar

_HEADER_READERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


class Header(NamedTuple):
    """An array's shape and type, and where its values begin."""

    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def read_header(file: IO[bytes]) -> Header | None:
    """That of the .npy that starts here. None unless it holds numbers, row after row."""
    if (reader := _HEADER_READERS.get(np.lib.format.read_magic(file))) is None:
        return None
    shape, by_columns, dtype = reader(file)
    is_plain = shape and not by_columns and dtype.kind in "biuf"
    return Header(shape, dtype, file.tell()) if is_plain else None


def read_rows(path: pathlib.Path, header: Header, positions: np.ndarray) -> np.ndarray:
    """The rows at these positions, with one read for each run of neighbours."""
    out = np.empty((len(positions), *header.shape[1:]), header.dtype)
    raw = out.reshape(len(out), -1).view(np.uint8)
    starts = np.flatnonzero(np.diff(positions, prepend=-2) != 1).tolist()
    with path.open("rb") as file:
        for start, stop in zip(starts, [*starts[1:], len(out)], strict=True):
            file.seek(header.offset + int(positions[start]) * raw.shape[1])
            if file.readinto(raw[start:stop].data) != raw[start:stop].size:
                raise EOFError("it ends too soon")
    return out


def member_header(archive: zipfile.ZipFile, name: str) -> Header | None:
    """That of an archive's member. If it is not compressed, the offset is in the archive."""
    info = archive.getinfo(name)
    with archive.open(info) as member:
        header = read_header(member)
    if header and header.offset + header.nbytes > info.file_size:
        raise EOFError("it ends too soon")
    if header is None or info.compress_type != zipfile.ZIP_STORED:
        return header
    with open(archive.filename or "", "rb") as file:
        # A member's own header has 30 bytes, which end with the lengths of two further fields.
        file.seek(info.header_offset + 26)
        start = info.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
    return header._replace(offset=start + header.offset)


class ArrayFile(stored.Blockwise):
    """The array that `header` finds in `source`, or in a `copy` of it that was unpacked."""

    def __init__(
        self, source: pathlib.Path, header: Header, name: str = "", copy: pathlib.Path | None = None
    ) -> None:
        super().__init__(header.shape, header.dtype)
        self._source, self._header, self._name, self._copy = source, header, name, copy
        self._key = stamp([source], name)

    def key(self) -> str:
        if not self._copy and stamp([self._source], self._name) != self._key:
            raise InputError(f"{self._source} {stored.CHANGED}")
        return self._key

    def fetch(self, positions: np.ndarray) -> np.ndarray:
        path = self._copy or self._source
        caches.mark_used([self._copy] if self._copy else [])
        try:
            rows = read_rows(path, self._header, positions)
        except (OSError, EOFError) as error:
            raise InputError(f"Cannot read {path}: {error}.") from None
        self.key()
        return rows


def open_member(archive: zipfile.ZipFile, name: str, header: Header) -> ArrayFile:
    """A member with this `member_header`. The first call checks all of it, or unpacks it."""
    source, info = pathlib.Path(archive.filename or ""), archive.getinfo(name)
    key = stamp([source], name)
    if info.compress_type == zipfile.ZIP_STORED:
        remembered(key_of(key, "is whole"), lambda: _pass_over(archive, info, None))
        return ArrayFile(source, header, name)
    copy = cache_home("unpacked") / f"{key}.npy"
    if not (os.path.isfile(copy) and copy.stat().st_size == info.file_size):
        with writing(copy):
            copy.parent.mkdir(parents=True, exist_ok=True)
        caches.trim(copy.parent.glob("*.npy"), incoming=info.file_size)
        if (free := shutil.disk_usage(copy.parent).free) < info.file_size:
            raise InputError(
                f"{name} is compressed, and needs {info.file_size / 1e9:,.1f} GB to be unpacked in "
                f"{copy.parent}, where {free / 1e9:,.1f} GB is free. Set XDG_CACHE_HOME to a "
                "folder on a larger disk, or save the file with numpy.savez, which does not "
                "compress."
            )
        with replacing(copy) as temporary, temporary.open("wb") as file:
            _pass_over(archive, info, file)
    caches.mark_used([copy])
    return ArrayFile(source, header, name, copy)


def _pass_over(archive: zipfile.ZipFile, info: zipfile.ZipInfo, out: IO[bytes] | None) -> bool:
    """Reads a member to its end, at which zipfile verifies it."""
    activity = f"{'Unpacking' if out else 'Checking'} {info.filename}"
    bar = progress_bar(activity, info.file_size // 10**6, "MB", shown=True)
    with bar, archive.open(info) as member:
        while piece := member.read(10**6):
            if out:
                out.write(piece)
            bar.update(len(piece) // 10**6)
    return True
