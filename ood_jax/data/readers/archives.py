"""Arrays by their keys, from an .npz or from a folder of .npy files."""

import contextlib
import os
import pathlib
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ood_jax.data import stored
from ood_jax.data.readers import npy
from ood_jax.errors import InputError
from ood_jax.host_memory import available_memory


class Archive:
    """The arrays in a folder, or in the `packed` file at that path. Nothing is unpickled."""

    def __init__(self, path: pathlib.Path, packed: np.lib.npyio.NpzFile | None) -> None:
        self._path, self._packed = path, packed
        self.files = array_names(path) if packed is None else packed.files

    def load(self, key: str) -> np.ndarray:
        """One array, in memory."""
        with _blaming(key):
            array = np.load(self._file(key)) if self._packed is None else self._packed[key]
        if not isinstance(array, np.ndarray) or array.ndim == 0:
            raise InputError(f"{key} must be an array with one entry a row.")
        return array

    def inputs(self, keys: Sequence[str], lazy: bool) -> list[Any]:
        """These arrays. With `lazy`, they stay on disk if together they are large."""
        headers: list[Any] = [self._header(key) for key in keys] if lazy else [None]
        if all(headers) and stored.is_large(nbytes := sum(one.nbytes for one in headers)):
            try:
                return [*map(self._on_disk, keys, headers)]
            except InputError:  # Such as a full disk, which data that fits in memory can ignore.
                if 2 * nbytes > available_memory():
                    raise
        return [*map(self.load, keys)]

    def _file(self, key: str) -> pathlib.Path:
        return self._path / f"{key}.npy"

    def _header(self, key: str) -> npy.Header | None:
        with contextlib.suppress(Exception):  # Loading it says what is wrong.
            if self._packed is not None:
                return npy.member_header(self._zip, f"{key}.npy")
            with self._file(key).open("rb") as file:
                header = npy.read_header(file)
            if header and header.offset + header.nbytes <= self._file(key).stat().st_size:
                return header
        return None

    def _on_disk(self, key: str, header: npy.Header) -> npy.ArrayFile:
        if self._packed is None:
            return npy.ArrayFile(self._file(key).absolute(), header)
        with _blaming(key):
            return npy.open_member(self._zip, f"{key}.npy", header)

    @property
    def _zip(self) -> zipfile.ZipFile:
        return self._packed.zip  # type: ignore[union-attr,return-value]


def array_names(folder: pathlib.Path) -> list[str]:
    """The keys of a folder's arrays."""
    return sorted(file.stem for file in folder.glob("[!.]*.npy"))


@contextlib.contextmanager
def opened(path: str | os.PathLike) -> Iterator[Archive]:
    """An .npz or a folder. A refusal within names it."""
    file, packed = pathlib.Path(path).expanduser(), None
    try:
        if not file.is_dir():
            packed = np.lib.npyio.NpzFile(os.fspath(file.absolute()), allow_pickle=False)  # type: ignore[arg-type]
    except OSError as error:
        raise InputError(f"Cannot open {file}: {error.strerror or error}.") from None
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise InputError(f"{file} is damaged, or was not written by numpy.savez.") from None
    with contextlib.nullcontext() if packed is None else packed:
        try:
            yield Archive(file, packed)
        except InputError as error:
            raise InputError(f"In {file}: {error}") from None


@contextlib.contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"{key} does not fit in memory.") from None
    except Exception as error:  # zipfile, zlib and NumPy's header parser each have their own kinds.
        if "allow_pickle" in str(error):
            raise InputError(
                f"{key} holds Python objects, which are unsafe to unpickle. Save it as numbers of "
                "one shape, or as text with .astype(str)."
            ) from None
        raise InputError(f"{key} is damaged ({error}).") from None
