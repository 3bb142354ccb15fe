"""Folders of images that have no domains, and perhaps no classes."""

import pathlib
import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np

from ood_jax.data.names import name_values
from ood_jax.data.readers.image_sources import ImageFiles
from ood_jax.data.readers.images import SPLIT_WORDS, list_images
from ood_jax.data.readers.wilds import wilds_name
from ood_jax.errors import InputError, some


class Photos(NamedTuple):
    """x is uint8 [N, H, W, C] or an `ImageFiles`. The others are as in a `Dataset`, if known."""

    x: Any
    labels: np.ndarray | None = None
    classes: tuple[str, ...] = ()
    split: np.ndarray | None = None
    notes: tuple[str, ...] = ()


def read_shallow_folder(source: Any, size: int, white_level: int | None = None) -> Photos | None:
    """A folder whose images lie mostly in it or one folder down; None for any other source."""
    if not isinstance(source, str) or not (root := pathlib.Path(source).expanduser()).is_dir():
        return None
    found = [] if wilds_name(root) else list_images(root)
    depths = np.bincount([min(len(parts), 3) for parts in found], minlength=4)
    has_classes = len({parts[1] for parts in found if len(parts) > 2}) > 1  # Not train/images/.
    if not found or (has_classes and 2 * depths[3] >= len(found)):
        return None
    is_flat = 2 * depths[1] > len(found)
    rows = found if is_flat else [parts for parts in found if len(parts) > 1]
    files = ImageFiles.of([root.joinpath(*parts) for parts in rows], size, white_level=white_level)
    loose = len(found) - len(rows)
    notes = (f"Left out {loose:,} images that are in no folder below {root.name}.",) * (loose > 0)
    notes += files.notes
    tops = [unicodedata.normalize("NFC", parts[0]) for parts in rows]
    if is_flat or len(set(tops)) == 1:
        return Photos(files, notes=notes)
    splits = {top: SPLIT_WORDS.get(re.split(r"[\d_ -]", top.casefold())[0]) for top in set(tops)}
    if len({*splits.values()} - {None}) < 2:  # A train may be a class.
        merges: list[str] = []
        labels, classes = name_values(np.array(tops, object), "folder", merges)
        return Photos(files, labels, classes, notes=(*notes, *merges))
    if others := sorted(top for top, code in splits.items() if code is None):
        raise InputError(
            f"Some folders of {root} are named like splits, but not {some(others)}. Move those "
            "away, or rename the others if all are classes."
        )
    return Photos(files, split=np.array([splits[top] for top in tops]), notes=notes)
