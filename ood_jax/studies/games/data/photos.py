"""The images of a visual game, with or without classes."""

import os
from typing import Any

import numpy as np

from ood_jax import data
from ood_jax.data import depth
from ood_jax.data.readers.images.folders import Photos, read_shallow_folder
from ood_jax.data.readers.images.sources import ImageArray, require_colour_or_grey
from ood_jax.errors import InputError
from ood_jax.studies.shared.sources import Columns, is_tabular, read_classes


def read_photos(source: Any, columns: Columns, size: int) -> Photos:
    """Any source of labelled images; an array; or a folder of images, of classes or of splits."""
    if isinstance(source, data.World):
        raise InputError("A World is for game=tree. The visual game takes the images themselves.")
    if isinstance(source, np.ndarray):
        found = Photos(source[..., None] if source.ndim == 3 else source)
        if source.size and depth.are_deep_images(source.dtype, source.shape):
            x, notes = depth.scale_array(found.x, columns.white_level)
            found = Photos(x, notes=notes)
    elif (shallow := read_shallow_folder(source, size, columns.white_level)) is not None:
        columns.refuse("an image folder")
        found = shallow
    else:
        if is_tabular(source) and not columns.image_column:
            raise InputError(
                "Set image_column to the table's column of image paths, and label to that of their "
                "classes."
            )
        dataset = read_classes(source, columns, size)
        labels = dataset.y if dataset.class_names else None
        found = Photos(dataset.x, labels, dataset.class_names or (), dataset.split, dataset.notes)
    require_colour_or_grey(found.x, "The visual game")
    return found


def is_among(images: Any, others: Any) -> np.ndarray:
    """Whether each image is one of the others: the same file, or the same pixels."""

    def names(x: Any) -> list[Any]:
        if isinstance(x, data.ImageFiles):
            return [os.path.realpath(path) for path in x.paths]
        return ImageArray(x, 0).fingerprints().tolist()

    known = set(names(others))
    return np.array([name in known for name in names(images)])
