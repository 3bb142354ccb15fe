"""Not-so-CLEVR: are two objects the same, when one of them never occurred in training?

Kim, Ricci and Serre, "Not-So-CLEVR: learning same-different relations strains feedforward neural
networks", 2018; section 4.2.2 of Słowik, "Out-of-distribution generalisation in machine learning",
2022.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from ood_jax.data.tasks.image_task import ImageTask, consecutive_parts, draw_parts, require_sizes
from ood_jax.data.tasks.scenes import (
    COLOURS,
    SHAPES,
    Scene,
    place_objects,
    render_scene,
    require_room,
)
from ood_jax.errors import InputError, known_number
from ood_jax.pytree import Node

ANSWERS = ("no", "yes")
OBJECTS = tuple(f"{colour}_{shape}" for colour in COLOURS for shape in SHAPES)
_QUESTIONS = ("Are they the same?", "Are they different?")


class NotSoClevr(Node):
    """A function from a key to an `ImageTask`: two objects, equal in half of the scenes.

    Each scene has one question, [N, 1, 2]: "same?" or "different?". The answer 1 is yes. The
    held-out object is in every test scene and in no other.

    As published, unequal training objects always differ in colour, and comparing colours scores
    21/22 on the test. If `strict`, half of all unequal pairs differ in shape alone, and that rule
    scores 3/4. It is the guess `compare_colours`. The subsets are `same`, `other_colour` and
    `shape_only`.

    Attributes:
        held_out: 2 * colour + shape, a position in red_square, red_circle, and so on. Traced.
        strict: Traced.
        sizes: Training, validation and test images. Static.
        image_size: Static.
    """

    held_out: int = 0
    strict: bool = False
    sizes: tuple[int, int, int] = struct.field(pytree_node=False, default=(9800, 500, 2000))
    image_size: int = struct.field(pytree_node=False, default=75)

    def __post_init__(self) -> None:
        if known_number(self.held_out) not in (None, *range(len(OBJECTS))):
            raise InputError(f"The held-out object is one of 0 to 11, not {self.held_out}.")
        require_room(2, self.image_size)
        require_sizes(self.sizes, 3 * self.image_size**2)

    def scenes(self, key: Array) -> Scene:
        """The scenes behind `self(key)`, with a leading axis [N]."""
        return draw_parts(self._draw, key, self.sizes)[0]

    def __call__(self, key: Array) -> ImageTask:
        def draw(*place: Array) -> Any:
            scene, asks_different = self._draw(*place)
            return render_scene(scene, self.image_size), scene, asks_different[None]

        images, scenes, asks_different = draw_parts(draw, key, self.sizes)
        train, validation, test = consecutive_parts(self.sizes)
        same_colour = scenes.colours[:, :1] == scenes.colours[:, 1:]
        same = same_colour & (scenes.shapes[:, :1] == scenes.shapes[:, 1:])
        questions = jax.nn.one_hot(asks_different.astype(int), 2, dtype=jnp.uint8)
        answers = (same ^ asks_different).astype(int)
        subsets = {
            "same": same[test],
            "other_colour": ~same_colour[test],
            "shape_only": (same_colour & ~same)[test],
        }
        guesses = {"compare_colours": (same_colour ^ asks_different)[test].astype(int)}
        return ImageTask(images, questions, answers, train, validation, test, subsets, guesses)

    @staticmethod
    def in_words(question: ArrayLike, answer: ArrayLike) -> tuple[str, str]:
        """A question[2] and its answer.

        >>> NotSoClevr.in_words([0, 1], 1)
        ('Are they different?', 'yes')
        """
        return _QUESTIONS[np.array(question).argmax()], ANSWERS[int(np.array(answer))]

    def _draw(self, key: Array, part: Array, rank: Array) -> tuple[Scene, Array]:
        """A scene, and whether its question is "different?"."""
        place_key, coin_key, *keys = jax.random.split(key, 4)
        asks_different, is_close = jax.random.bernoulli(coin_key, shape=(2,))
        is_same, is_test = rank % 2 == 0, part == 2
        is_close &= self.strict & ~is_same
        objects = jnp.arange(len(OBJECTS))

        def pick(key: Array, weights: Array) -> Array:
            return jax.random.choice(key, len(OBJECTS), p=weights / weights.sum())

        # Colours are uniform in training, so the held-out object's twin takes its share.
        is_twin = objects == self.held_out ^ 1
        familiar = (objects != self.held_out) * (1.0 + is_twin)
        first = jnp.where(is_test, self.held_out, pick(keys[0], familiar * ~(is_close & is_twin)))
        has_other_colour = objects // 2 != first // 2
        as_published = jnp.where(is_test, objects != first, familiar * has_other_colour)
        far = jnp.where(self.strict, familiar * has_other_colour, as_published)
        second = jnp.where(is_same, first, jnp.where(is_close, first ^ 1, pick(keys[1], far)))
        pair = jnp.stack([first, second])
        centres = place_objects(place_key, 2, self.image_size)
        return Scene(centres, pair // 2, pair % 2), asks_different
