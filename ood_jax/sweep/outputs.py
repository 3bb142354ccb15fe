"""Writing into a folder that may also hold a user's own files."""

import contextlib
import fnmatch
import hashlib
import itertools
import logging
from collections.abc import Iterable, Mapping

from etils import epath

from ood_jax.errors import some
from ood_jax.files import content_of, in_bucket, reading, write_atomically, writing

_LOGGER = logging.getLogger(__name__)
# It has an empty file for each output, named by the output's hash and name. Unlike one list, those
# need no lock.
_RECEIPTS = ".written"
_SET_ASIDE = "set_aside"


def matching(folder: epath.Path, *patterns: str) -> list[epath.Path]:
    """The folder's entries with such names. `glob` would take its own name for a pattern too."""
    paths = []
    # Not after `is_dir`, which in a bucket takes a failed request for a missing folder.
    with reading(folder), contextlib.suppress(FileNotFoundError, NotADirectoryError):
        paths = sorted(folder.iterdir())
    return [path for path in paths if any(fnmatch.fnmatchcase(path.name, p) for p in patterns)]


def write_outputs(folder: epath.Path, files: Mapping[str, str | bytes]) -> None:
    """Writes tables, plots or models by name. A file in the way that is not ours is set aside."""
    with writing(folder):
        # First, so that no kill leaves a file of ours without a receipt.
        for name, content in files.items():
            write_atomically(_receipt(folder / name, content), "")
        present = (name for name in files if (folder / name).exists())
        set_aside(folder, [name for name in present if not _is_ours(folder / name)])
    for name, content in files.items():
        write_atomically(folder / name, content)


def remove_outputs(
    folder: epath.Path, usual_names: Iterable[str], keep_in: epath.Path | None
) -> None:
    """Deletes or moves what `write_outputs` wrote here, except for files that were edited since.

    A folder may have outputs from before it had receipts. Until it has been cleared once, other
    files with the usual names are set aside, so that they are neither lost nor taken for new ones.
    """
    with writing(folder):
        receipts = matching(folder / _RECEIPTS, "[!.]*-*")  # A hidden one is being written.
        for name in {receipt.name.partition("-")[2] for receipt in receipts}:
            with contextlib.suppress(FileNotFoundError):  # Another launch has removed it.
                if _is_ours(path := folder / name):
                    if keep_in:
                        write_outputs(keep_in, {name: path.read_bytes()})
                    path.unlink()
        for receipt in receipts:
            receipt.unlink(missing_ok=True)
        if not (cleared := folder / _RECEIPTS / "cleared").exists():
            set_aside(folder, usual_names)
            write_atomically(cleared, "")


def set_aside(folder: epath.Path, names: Iterable[str]) -> None:
    """Moves those of these files that exist into a new numbered folder, and says so."""
    if not (present := [name for name in names if (folder / name).exists()]):
        return
    numbered = (folder / _SET_ASIDE / str(number) for number in itertools.count(1))
    aside = next(path for path in numbered if not path.exists())
    aside.mkdir(parents=True, exist_ok=True)
    for name in present:
        with contextlib.suppress(FileNotFoundError):  # Another launch has moved it.
            if not in_bucket(folder):
                (folder / name).rename(aside / name)
            elif (content := content_of(folder / name)) is not None:
                # epath renames only into a folder that exists, and a bucket has no empty ones.
                write_atomically(aside / name, content)
                (folder / name).unlink()
    _LOGGER.warning(
        "Moved %s to %s, as ood_jax has no record of writing them as they are.",
        some(present),
        aside,
    )


def _is_ours(path: epath.Path) -> bool:
    return (content := content_of(path)) is not None and _receipt(path, content).exists()


def _receipt(path: epath.Path, content: str | bytes) -> epath.Path:
    checksum = hashlib.sha256(content.encode() if isinstance(content, str) else content)
    return path.parent / _RECEIPTS / f"{checksum.hexdigest()[:20]}-{path.name}"
