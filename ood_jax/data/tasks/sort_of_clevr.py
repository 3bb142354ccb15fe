"""Sort-of-CLEVR with held-out combinations of colour and shape.

Santoro et al., "A simple neural network module for relational reasoning", 2017; section 4.2.1 of
Słowik, "Out-of-distribution generalisation in machine learning", 2022.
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

ANSWERS = ("yes", "no", *SHAPES, *map(str, range(len(COLOURS))))
# The shape that each colour loses in training, in the order that they are held out.
HELD_OUT_SHAPES = (0, 0, 1, 0, 0, 0)
_KINDS = (
    "What shape is the {} object?",
    "Is the {} object on the left?",
    "Is the {} object in the top half?",
    "What shape is nearest to the {} object?",
    "What shape is farthest from the {} object?",
    "How many others have the {} object's shape?",
)
_OBJECTS, _QUESTIONS = len(COLOURS), 20


class SortOfClevr(Node):
    """A function from a key to an `ImageTask`: six objects, one per colour, and 20 questions.

    Questions are [N, 20, 11]: the colour, one bit each for non-relational and relational, and the
    subtype. The first ten are non-relational. Training and validation scenes lack the first
    `held_out` of: red square, green square, blue circle, orange square, black square, yellow
    square. Test scenes are unrestricted.

    The subsets are `relational`, `non_relational`, `held_out` (questions that name an object of a
    held-out combination) and `held_out_shape` (those of them that ask for its shape). The guesses
    are `commonest_answer`, per kind of question in training, and `shape_from_colour`, which sees
    all but takes each restricted colour to have its training shape.

    Attributes:
        held_out: From 0 to 6. Traced.
        sizes: Training, validation and test images. Static.
        image_size: Static.
    """

    held_out: int = 0
    sizes: tuple[int, int, int] = struct.field(pytree_node=False, default=(9800, 200, 200))
    image_size: int = struct.field(pytree_node=False, default=75)

    def __post_init__(self) -> None:
        if known_number(self.held_out) not in (None, *range(_OBJECTS + 1)):
            raise InputError(f"From 0 to 6 combinations can be held out, not {self.held_out}.")
        require_room(_OBJECTS, self.image_size)
        require_sizes(self.sizes, 3 * self.image_size**2)

    def scenes(self, key: Array) -> Scene:
        """The scenes behind `self(key)`, with a leading axis [N]."""
        return draw_parts(self._draw, key, self.sizes)[0]

    def __call__(self, key: Array) -> ImageTask:
        def draw(*place: Array) -> Any:
            scene, colours, kinds = self._draw(*place)
            usual = scene._replace(shapes=self._restricted(scene.shapes))
            answers = [_answers(s, self.image_size)[colours, kinds] for s in (scene, usual)]
            is_new = (scene.shapes != usual.shapes)[colours]
            return render_scene(scene, self.image_size), colours, kinds, *answers, is_new

        images, colours, kinds, answers, guessed, is_new = draw_parts(draw, key, self.sizes)
        train, validation, test = consecutive_parts(self.sizes)
        tally = jnp.zeros((len(_KINDS), len(ANSWERS)), int).at[kinds[train], answers[train]].add(1)
        fields = (colours, _OBJECTS), (kinds // 3, 2), (kinds % 3, 3)
        questions = jnp.concatenate([jax.nn.one_hot(*f, dtype=jnp.uint8) for f in fields], axis=-1)
        subsets = {
            "relational": kinds[test] >= 3,
            "non_relational": kinds[test] < 3,
            "held_out": is_new[test],
            "held_out_shape": is_new[test] & (kinds[test] == 0),
        }
        guesses = {
            "commonest_answer": tally.argmax(axis=1)[kinds[test]],
            "shape_from_colour": guessed[test],
        }
        return ImageTask(images, questions, answers, train, validation, test, subsets, guesses)

    @staticmethod
    def in_words(question: ArrayLike, answer: ArrayLike) -> tuple[str, str]:
        """A question[11] and its answer.

        >>> SortOfClevr.in_words([0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 1], 6)
        ("How many others have the blue object's shape?", '2')
        """
        colour, relational, subtype = (
            part.argmax() for part in np.split(np.array(question), [6, 8])
        )
        words = _KINDS[3 * relational + subtype].format([*COLOURS][colour])
        return words, ANSWERS[int(np.array(answer))]

    def _draw(self, key: Array, part: Array, rank: Array) -> tuple[Scene, Array, Array]:
        """A scene, and the colour and kind of each question."""
        place_key, shape_key, question_key = jax.random.split(key, 3)
        shapes = jax.random.randint(shape_key, (_OBJECTS,), 0, 2)
        shapes = jnp.where(part == 2, shapes, self._restricted(shapes))
        centres = place_objects(place_key, _OBJECTS, self.image_size)
        asked = jax.random.randint(question_key, (_QUESTIONS,), 0, 3 * _OBJECTS)
        kinds = asked % 3 + 3 * (jnp.arange(_QUESTIONS) >= _QUESTIONS // 2)
        return Scene(centres, jnp.arange(_OBJECTS), shapes), asked // 3, kinds

    def _restricted(self, shapes: Array) -> Array:
        is_restricted = jnp.arange(_OBJECTS) < self.held_out
        return jnp.where(is_restricted, 1 - jnp.array(HELD_OUT_SHAPES), shapes)


def _answers(scene: Scene, size: int) -> Array:
    """Positions in ANSWERS, [colour, kind]. Of objects equally far, the first colour counts."""
    centres, _, shapes = scene
    distances = ((centres[:, None] - centres) ** 2).sum(axis=-1)
    nearest = jnp.where(jnp.eye(_OBJECTS, dtype=bool), 2 * size**2, distances).argmin(axis=1)
    first_shape, first_count = ANSWERS.index(SHAPES[0]), ANSWERS.index("0")
    columns = [
        first_shape + shapes,
        *jnp.where(2 * centres < size, ANSWERS.index("yes"), ANSWERS.index("no")).T,
        first_shape + shapes[nearest],
        first_shape + shapes[distances.argmax(axis=1)],
        first_count + (shapes[:, None] == shapes).sum(axis=1) - 1,
    ]
    return jnp.stack(columns, axis=1)
