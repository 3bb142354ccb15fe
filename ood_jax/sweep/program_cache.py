"""Keeps lowered programs on disk, so that a launch need not trace them again.

JAX's own cache is keyed by the lowered program, so it saves the compiling alone. This one is keyed
by what is traced, which is sound only while nothing but unchanged files can affect a trace. So it
is off unless a launcher turns it on, and goes off when any of the user's code runs.

Executables stay in JAX's cache. In jaxlib 0.10.2, one that came from there loses its kernels when
it is serialised again.
"""

import contextlib
import hashlib
import io
import logging
import os
import pathlib
import pickle
import sys
import zlib
from collections.abc import Callable, Hashable, Iterator

import jax
from etils import epath

import ood_jax
from ood_jax.errors import InputError
from ood_jax.files import write_atomically

_LOGGER = logging.getLogger(__name__)
_prefix: str | None = None  # Of the paths of the files, while the cache is on.


@contextlib.contextmanager
def turned_on(imported_after: float) -> Iterator[None]:
    """Keeps programs inside JAX's cache, under names for this state of the code and settings.

    A file that has changed since the time `imported_after` may not be the code that is loaded, so
    then nothing is kept.
    """
    global _prefix
    home = jax.config.values["jax_compilation_cache_dir"]
    is_caching = home and jax.config.values["jax_enable_compilation_cache"]
    if is_caching and (stamp := _stamp(imported_after)):
        _prefix = f"{home.rstrip('/')}/lowered/{stamp}"
    try:
        yield
    finally:
        turn_off()


def turn_off() -> None:
    """For code that may change what a trace does, in ways that no key would show."""
    global _prefix
    _prefix = None


def kept(key: Hashable, kind: str, make: Callable[[], bytes]) -> bytes | None:
    """What `make` gives for this key, which is called if it is new; or None if nothing is kept."""
    if _prefix is None or (name := _name(key)) is None:
        return None
    path = epath.Path(f"{_prefix}-{name}.{kind}")
    # zlib's checksum makes a damaged file a missing one.
    with contextlib.suppress(OSError, zlib.error):
        return zlib.decompress(path.read_bytes())
    content = make()
    try:
        write_atomically(path, zlib.compress(content, 1))
    except InputError as error:
        _LOGGER.info("The program is not cached. %s", error)
    return content


def _name(key: Hashable) -> str | None:
    """None for a key that means nothing to another process, as one with a function in it."""
    pickler = pickle.Pickler(buffer := io.BytesIO())
    pickler.fast = True  # Equal values then give equal bytes, whichever are the same object.
    try:
        pickler.dump(key)
    except (AttributeError, TypeError, ValueError, pickle.PicklingError):
        return None
    return hashlib.sha256(buffer.getvalue()).hexdigest()


def _stamp(imported_after: float) -> str | None:
    """A hash of JAX's settings, and of the sizes and times of our files and all loaded ones."""
    # Matplotlib loads one more codec the first time, when it lists the fonts.
    modules = [m for name, m in [*sys.modules.items()] if not name.startswith("encodings.")]
    loaded = [getattr(module, "__dict__", {}) for module in modules]
    archives = (getattr(names.get("__loader__"), "archive", None) for names in loaded)
    ours = map(str, pathlib.Path(ood_jax.__file__).parent.rglob("*.py"))
    files = _statuses(*(names.get("__file__") for names in loaded), *archives, *ours)
    if any(changed >= imported_after for *_, changed in files.values()):
        return None
    # Python runs old bytecode after an edit that keeps a file's size and time.
    files |= _statuses(*(getattr(names.get("__spec__"), "cached", None) for names in loaded))
    variables = {k: v for k, v in os.environ.items() if k.startswith(("JAX", "XLA", "FLAX"))}
    settings = sorted(jax.config.values.items()), sorted(variables.items())
    return hashlib.sha256(repr((files, settings)).encode()).hexdigest()[:32]


def _statuses(*paths: str | None) -> dict[str, tuple[int, float, float]]:
    statuses = {}
    for path in sorted({*filter(None, paths)}):
        with contextlib.suppress(OSError):
            status = os.stat(path)
            statuses[path] = status.st_size, status.st_mtime, status.st_ctime
    return statuses
