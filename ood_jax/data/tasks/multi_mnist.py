"""Multi-object MNIST: which digits are in an image, at numbers of digits that training lacks?

Section 4.2.4 of Słowik, "Out-of-distribution generalisation in machine learning", 2022.
"""

from collections.abc import Collection
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from ood_jax.data.dataset import Dataset
from ood_jax.data.tasks.image_task import ImageTask, consecutive_parts, draw_parts, require_sizes
from ood_jax.errors import InputError
from ood_jax.pytree import Node

MAX_DIGITS = 5
DIGIT_SIZE = 16
# Objects that must not overlap take different cells of a grid with this many a side.
_CELLS = 3


class MultiMnist(Node):
    """A function from a key to an `ImageTask`. `MultiMnist.of` makes one from a dataset.

    Digits are drawn with replacement, placed uniformly on black, and merged by their maximum. A
    background that is not black would erase what it overlaps, so such images are placed `apart`. An
    answer, [N, 1, classes], says which classes are present. Test images have 1 to 5 digits in turn,
    which are the subsets `digits_1` to `digits_5`.

    Attributes:
        digits: uint8 [D, 16, 16, C]: those for training, then validation, then testing.
        labels: [D].
        bounds: Where each of the three parts starts in D, and the last ends, [4].
        counts: Whether training and validation images may have 1, ..., 5 digits, [5].
        classes: Static.
        sizes: Training, validation and test images. Static.
        image_size: Static.
        apart: Whether no two objects overlap. Static.
    """

    digits: np.ndarray
    labels: np.ndarray
    bounds: np.ndarray
    counts: np.ndarray
    classes: int = struct.field(pytree_node=False)
    sizes: tuple[int, int, int] = struct.field(pytree_node=False)
    image_size: int = struct.field(pytree_node=False)
    apart: bool = struct.field(pytree_node=False, default=False)

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        counts: Collection[int] = (1, 2),
        *,
        sizes: tuple[int, int, int] = (16_000, 1000, 4000),
        image_size: int = 64,
    ) -> Self:
        """The task on a dataset of labelled images, trained on these numbers of digits.

        Each part has digits of its own. If the dataset marks no test rows, a fixed fifth tests; if
        no validation rows, a fixed tenth of the rest validates. If any image's background is not
        black, the objects are placed apart, which needs a canvas of 48 pixels.
        """
        if dataset.x.dtype != np.uint8 or dataset.x.ndim != 4 or dataset.class_names is None:
            raise InputError(f"multi_mnist needs uint8 images with classes, not {dataset}.")
        if image_size < DIGIT_SIZE:
            raise InputError(f"Digits of {DIGIT_SIZE} pixels do not fit a canvas of {image_size}.")
        require_sizes(sizes, image_size**2 * dataset.x.shape[-1])
        parts = _parts(dataset)
        order = np.argsort(parts, kind="stable")
        bounds = np.searchsorted(parts[order], np.arange(4)).astype(np.int32)
        digits, classes = _shrunk(dataset.x)[order], len(dataset.class_names)
        apart = _has_background(digits)
        if apart and image_size < _CELLS * DIGIT_SIZE:
            raise InputError(
                "These images have a background that is not black, which would erase any object "
                f"that it overlaps. To place them apart, image_size must be at least "
                f"{_CELLS * DIGIT_SIZE}, not {image_size}."
            )
        task = cls(digits, dataset.y[order], bounds, np.ones(0), classes, sizes, image_size, apart)
        return task.trained_on(counts)

    def trained_on(self, counts: Collection[int]) -> Self:
        """The task with other numbers of digits in training."""
        possible = range(1, MAX_DIGITS + 1)
        if not len(counts) or not set(counts) <= set(possible):
            raise InputError(f"An image has from 1 to {MAX_DIGITS} digits, not {list(counts)}.")
        return self.replace(counts=np.isin(possible, list(counts)))

    def __call__(self, key: Array) -> ImageTask:
        images, answers, counts = draw_parts(self._draw, key, self.sizes)
        train, validation, test = consecutive_parts(self.sizes)
        subsets = {f"digits_{n}": counts[test, None] == n for n in range(1, MAX_DIGITS + 1)}
        return ImageTask(images, None, answers[:, None], train, validation, test, subsets, {})

    def _draw(self, key: Array, part: Array, rank: Array) -> tuple[Array, Array, Array]:
        count_key, digit_key, place_key = jax.random.split(key, 3)
        drawn = jax.random.choice(count_key, MAX_DIGITS, p=self.counts / self.counts.sum())
        count = 1 + jnp.where(part == 2, rank % MAX_DIGITS, drawn)
        is_used, bounds = jnp.arange(MAX_DIGITS) < count, jnp.asarray(self.bounds)
        chosen = jax.random.randint(digit_key, (MAX_DIGITS,), bounds[part], bounds[part + 1])
        corners = self._corners(place_key)
        digits = jnp.asarray(self.digits)[chosen] * is_used[:, None, None, None]
        blank = jnp.zeros((self.image_size, self.image_size, digits.shape[-1]), jnp.uint8)
        paste = jax.vmap(lambda digit, at: jax.lax.dynamic_update_slice(blank, digit, (*at, 0)))
        is_class = jnp.asarray(self.labels)[chosen, None] == jnp.arange(self.classes)
        return paste(digits, corners).max(axis=0), (is_class & is_used[:, None]).any(axis=0), count

    def _corners(self, key: Array) -> Array:
        """Where each object's top left pixel goes, [5, 2]."""
        if not self.apart:
            return jax.random.randint(key, (MAX_DIGITS, 2), 0, self.image_size - DIGIT_SIZE + 1)
        # The spare pixels fall at random between the rows, and between each row's cells.
        gap_key, cell_key = jax.random.split(key)
        spare = self.image_size - _CELLS * DIGIT_SIZE
        gaps = jax.random.randint(gap_key, (1 + _CELLS, _CELLS), 0, spare + 1).sort(axis=1)
        starts = gaps + DIGIT_SIZE * jnp.arange(_CELLS)
        row, column = jnp.divmod(jax.random.permutation(cell_key, _CELLS**2)[:MAX_DIGITS], _CELLS)
        return jnp.stack([starts[0, row], starts[1 + row, column]], axis=1)


def _has_background(images: np.ndarray) -> bool:
    """Whether any of images[D, H, W, C] is lit over half of its area, or a third of its border."""
    levels = images.max(axis=-1)
    is_lit = levels > levels.max(axis=(1, 2), keepdims=True) // 8
    is_border = np.pad(np.zeros(np.subtract(levels.shape[1:], 2), bool), 1, constant_values=True)
    return bool(
        is_lit.mean(axis=(1, 2)).max() > 1 / 2 or is_lit[:, is_border].mean(axis=1).max() > 1 / 3
    )


def _parts(dataset: Dataset) -> np.ndarray:
    """Each row's part: 0, 1 or 2."""
    parts = np.zeros(len(dataset.x), np.int8) if dataset.split is None else dataset.split.copy()
    shuffled = np.random.default_rng(0).permutation(len(parts))
    for part, divisor in ((2, 5), (1, 10)):
        if part not in parts:
            spare = shuffled[parts[shuffled] == 0]
            parts[spare[: len(spare) // divisor]] = part
    if len(np.unique(parts)) < 3:
        raise InputError(f"{dataset} has too few rows to train, validate and test on.")
    return parts


def _shrunk(images: np.ndarray) -> np.ndarray:
    """Averaged over areas, as picking the nearest pixel loses thin strokes."""
    planes = np.moveaxis(images, -1, 1).reshape(-1, *images.shape[1:3])
    size = DIGIT_SIZE, DIGIT_SIZE
    from PIL import Image

    small = np.array([Image.fromarray(p).resize(size, Image.Resampling.BOX) for p in planes])
    return np.moveaxis(small.reshape(len(images), -1, *size), 1, -1)
