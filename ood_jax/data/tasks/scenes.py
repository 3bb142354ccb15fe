"""Scenes of coloured squares and circles, which Sort-of-CLEVR and Not-so-CLEVR share."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ood_jax.errors import InputError, require_count

COLOURS = {
    "red": (255, 0, 0),
    "green": (0, 255, 0),
    "blue": (0, 0, 255),
    "orange": (255, 165, 0),
    "black": (0, 0, 0),
    "yellow": (255, 255, 0),
}
SHAPES = ("square", "circle")
RADIUS = 5
_SPACING = 2 * RADIUS
# The positions that one centre bars to the others.
_BARRED = int((np.hypot(*np.mgrid[-_SPACING:_SPACING, -_SPACING:_SPACING]) < _SPACING).sum())


class Scene(NamedTuple):
    """K objects: centres[K, 2] as (x, y) from the top left, and positions in COLOURS and SHAPES."""

    centres: Array
    colours: Array
    shapes: Array


def require_room(objects: int, image_size: int) -> None:
    """Refuses a canvas on which the first objects could leave no place for the last."""
    require_count("The number of objects", objects)
    require_count("image_size", image_size)
    needed = _SPACING + int(np.sqrt((objects - 1) * _BARRED)) + 1
    if image_size < needed:
        raise InputError(
            f"{objects} objects may not fit on a canvas of {image_size} pixels; they need {needed}."
        )


def place_objects(key: Array, objects: int, image_size: int = 75) -> Array:
    """centres[objects, 2], each uniform on the pixels that are 10 or more from the earlier ones.

    Every object is whole on the canvas. It draws among the free pixels, so it never retries.
    """
    require_room(objects, image_size)
    axis = jnp.arange(image_size - 2 * RADIUS)

    def place(is_free: Array, key: Array) -> tuple[Array, Array]:
        by_row = is_free.sum(axis=1)
        rank = jax.random.randint(key, (), 0, by_row.sum())
        is_before = by_row.cumsum() <= rank
        row = is_before.sum()
        column = (is_free[row].cumsum() <= rank - (by_row * is_before).sum()).sum()
        is_far = (axis - column) ** 2 + (axis[:, None] - row) ** 2 >= _SPACING**2
        return is_free & is_far, RADIUS + jnp.stack([column, row])

    return jax.lax.scan(place, jnp.ones(2 * axis.shape, bool), jax.random.split(key, objects))[1]


def render_scene(scene: Scene, image_size: int = 75) -> Array:
    """uint8 [image_size, image_size, 3]: objects 11 pixels across on white, the last on top."""
    # A pixel's three bytes are painted as one number.
    palette = jnp.array([red | green << 8 | blue << 16 for red, green, blue in COLOURS.values()])
    canvas, axis = jnp.full((image_size, image_size), 0xFFFFFF), jnp.arange(image_size)
    for centre, colour, shape in zip(*scene, strict=True):
        across, down = (axis - centre[0]) ** 2, (axis[:, None] - centre[1]) ** 2
        reach = jnp.where(shape == 0, jnp.maximum(across, down), across + down)
        canvas = jnp.where(reach <= RADIUS**2, palette[colour], canvas)
    return jnp.stack([(canvas >> shift & 255).astype(jnp.uint8) for shift in (0, 8, 16)], axis=-1)
