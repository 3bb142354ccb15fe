"""The one way in which a file is written, on a disk or in a bucket, and the home of the caches."""

import contextlib
import os
import pathlib
import random
import time
import uuid
from collections.abc import Iterator
from http import HTTPStatus

from etils import epath

from ood_jax.errors import InputError

_PAUSES = (1, 2, 4, 8, 16)  # Seconds between the attempts to write to a busy name in a bucket.


def cache_home(name: str) -> pathlib.Path:
    """The folder of the cache with this name, under ood_jax in XDG_CACHE_HOME or ~/.cache."""
    home = os.environ.get("XDG_CACHE_HOME") or pathlib.Path.home() / ".cache"
    return pathlib.Path(home, "ood_jax", name)


def in_bucket(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


def writing(path: epath.PathLike) -> contextlib.AbstractContextManager[None]:
    """Turns a failed write into a message that names the path and the cause."""
    return _accessing(path, "write")


def reading(path: epath.PathLike) -> contextlib.AbstractContextManager[None]:
    """Turns a failed read into a message that names the path and the cause."""
    return _accessing(path, "read")


@contextlib.contextmanager
def _accessing(path: epath.PathLike, verb: str) -> Iterator[None]:
    try:
        if in_bucket(path):
            _forget_listings(path)
        yield
    except InputError:
        raise
    except Exception as error:
        # The errors of a bucket's client have no common class.
        if not (isinstance(error, OSError) or in_bucket(path)):
            raise
        cause = getattr(error, "strerror", None) or " ".join(str(error).split()) or repr(error)
        if isinstance(error, ImportError) and os.fspath(path).startswith("gs://"):
            cause = "a bucket needs `pip install gcsfs`"
        elif isinstance(error, FileNotFoundError) and in_bucket(path):
            cause = "there is no such bucket or file"
        raise InputError(f"Cannot {verb} {path}: {cause}.") from error


def _forget_listings(path: epath.PathLike) -> None:
    """fsspec keeps a listing for ever, and so never sees what another machine writes later."""
    # epath has no public way to its client. TensorFlow's, which it prefers, is not fsspec's.
    with contextlib.suppress(AttributeError):
        listings = epath.Path(path)._backend.fs(path).dircache
        listings.use_listings_cache = False
        listings.clear()


def content_of(path: epath.Path) -> bytes | None:
    """A whole file, or None if there is none."""
    with reading(path):
        # In a bucket, a file that is replaced while it is read is not found.
        for _ in range(5):
            with contextlib.suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
                return path.read_bytes()
            if not (in_bucket(path) and path.exists()):
                break
    return None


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
    """Writes a whole file, so that readers never see half of it."""
    content = content.encode() if isinstance(content, str) else content
    if in_bucket(path):
        _upload(epath.Path(path), content)
    else:
        with replacing(path) as temporary:
            temporary.write_bytes(content)


def _upload(path: epath.Path, content: bytes) -> None:
    """An upload appears whole. A name takes one a second, and many launches write the same."""
    with writing(path):
        for pause in (*_PAUSES, None):
            try:
                if not (path.exists() and content_of(path) == content):
                    path.write_bytes(content)
                return
            except Exception as error:
                # gcsfs has then tried for half a minute.
                if pause is None or getattr(error, "code", None) != HTTPStatus.TOO_MANY_REQUESTS:
                    raise
                time.sleep(pause * random.SystemRandom().uniform(1, 2))
