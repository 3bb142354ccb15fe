"""The one way in which a file is written, and the one folder in which caches live."""

import contextlib
import os
import pathlib
import uuid
from collections.abc import Iterator

from etils import epath

from ood_jax.errors import InputError


def cache_home(name: str) -> pathlib.Path:
    """The folder of the cache with this name, under ood_jax in XDG_CACHE_HOME or ~/.cache."""
    home = os.environ.get("XDG_CACHE_HOME") or pathlib.Path.home() / ".cache"
    return pathlib.Path(home, "ood_jax", name)


@contextlib.contextmanager
def writing(path: epath.PathLike) -> Iterator[None]:
    """Turns a failed write into a message that names the path and the cause."""
    try:
        yield
    except (OSError, ImportError) as error:  # Some kinds of bucket need another package.
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot write {path}: {cause}.") from error


@contextlib.contextmanager
def replacing(path: epath.PathLike) -> Iterator[epath.Path]:
    """Gives a temporary file that then replaces `path`, so readers never see half a file."""
    path = epath.Path(path)
    temporary = path.parent / f".{path.name}.{uuid.uuid4().hex}.tmp"
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def write_atomically(path: epath.PathLike, content: str | bytes) -> None:
    """Writes a whole file through `replacing`."""
    with replacing(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
