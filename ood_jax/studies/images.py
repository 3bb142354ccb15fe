"""Labelled images, from wherever a config's `data` points."""

import pathlib
import re

from ood_jax import data
from ood_jax.data.tfds import is_prepared_folder
from ood_jax.errors import InputError

_TFDS_NAME = re.compile(r"[A-Za-z]\w*(/[\w.-]+)?(:[\d.*]+)?")


def read_labelled_images(source: str, size: int) -> data.Dataset:
    """An .npz, an image folder or a TFDS set. Image files are resized to `size`."""
    path = pathlib.Path(source).expanduser()
    if path.suffix.casefold() == ".npz":
        return data.read_npz(path, task="classification")
    if path.is_file():
        raise InputError(f"{path} is not an .npz, an image folder or a TFDS name.")
    if path.is_dir() and not is_prepared_folder(path):
        return data.read_image_folder(path, size=size)
    require_tfds_source(source)
    return data.read_tfds(source, size=size)


def require_tfds_source(source: str) -> None:
    """Refuses a mistyped path before TFDS takes it for a name."""
    path = pathlib.Path(source).expanduser()
    if not path.is_dir() and not _TFDS_NAME.fullmatch(source):
        raise InputError(f"There is no file or folder {path}.")
