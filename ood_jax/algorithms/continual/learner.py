"""What every stream learner has."""

import abc
import hashlib
import os
import zipfile
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from ood_jax.algorithms.core.search import SearchSpace
from ood_jax.errors import InputError
from ood_jax.files import replacing
from ood_jax.ops.labels import Labels, require_labels
from ood_jax.pytree import Node, fields_of

FORMAT_VERSION = 1

Scorer = Callable[[Array], Array]


class Samples(NamedTuple):
    """N samples of a stream, perhaps one.

    Attributes:
        x: uint8 or floats, [N, ...]. A neuron needs floats from 0 to 1.
        y: Classes from 0, [N].
        mask: Which rows are real, [N]; by default, all.
        epoch: How often they have come before.
        heads: In task-incremental learning, each class's task, [C].
    """

    x: Any
    y: Any
    mask: Any = None
    epoch: Any = 0
    heads: Any = None

    @property
    def weights(self) -> Array:
        """1 for a real row and 0 for padding, [N]."""
        return jnp.ones(len(self.y)) if self.mask is None else jnp.asarray(self.mask, float)

    def mean(self, values: Array) -> Array:
        """Averages over the rows that are not padding.

        Args:
            values: One for each row, [N].

        Returns:
            A scalar, which is 0 if every row is padding.
        """
        return jnp.where(self.weights > 0, values, 0).sum() / jnp.maximum(self.weights.sum(), 1)


class StreamLearner(Node, abc.ABC):
    """A frozen pytree with pure methods. Its state has one size, however long the stream is.

    Attributes:
        classes: C, the most that there will be. Static.
    """

    classes: int = struct.field(pytree_node=False)
    # Whether its state depends on which samples have come, and not on their order or batches.
    is_order_free: ClassVar[bool] = False
    # The distribution from which a search draws each of these fields.
    search_space: ClassVar[SearchSpace] = {}

    @abc.abstractmethod
    def init(self, key: Array, x: Array) -> Any:
        """Makes the state before any sample.

        Args:
            key: A random key.
            x: Inputs like those of the stream, [N, ...]. Only their shape and type matter.

        Returns:
            A pytree of arrays, whose shapes no later method may change.
        """

    @abc.abstractmethod
    def update(self, key: Array, state: Any, samples: Samples) -> Any:
        """Learns from one batch.

        Args:
            key: A random key.
            state: The learner's state.
            samples: A batch of N samples.

        Returns:
            The new state.
        """

    @abc.abstractmethod
    def scorer(self, state: Any) -> Scorer:
        """Makes the function that scores inputs.

        Args:
            state: The learner's state.

        Returns:
            A function from x[N, ...] to scores [N, C], which are -inf for classes that have not
            come.
        """

    def begin_task(self, state: Any) -> Any:
        """Prepares for a new task. By default it changes nothing.

        Args:
            state: The learner's state.

        Returns:
            The state with which to start the task.
        """
        return state

    def end_task(self, key: Array, state: Any, samples: Samples) -> Any:
        """Ends a task. By default it changes nothing.

        Args:
            key: A random key.
            state: The learner's state.
            samples: Up to `reviewed_rows` of the task's training rows, drawn at random.

        Returns:
            The state with which to go on.
        """
        return state

    @property
    def reviewed_rows(self) -> int:
        """The most samples that `end_task` gets, which are drawn at random."""
        return 1024

    def condensed(self, state: Any) -> Any:
        """Drops the parts of a state that scoring does not need.

        Args:
            state: The learner's state.

        Returns:
            A state that `scorer` takes in its place. A study stores only this.
        """
        return state

    def searched(self) -> SearchSpace:
        """The fields that a search draws, with their distributions."""
        return self.search_space

    def predict(self, state: Any, x: Array) -> Array:
        """Classifies inputs.

        Args:
            state: The learner's state.
            x: Inputs, [N, ...].

        Returns:
            The best of the classes seen so far, [N], or -1 before any class has come.
        """
        return best(self.scorer(state)(x))

    def save(self, path: str | os.PathLike, state: Any) -> None:
        """Writes the state as an .npz, whole or not at all.

        Args:
            path: The file to write.
            state: The learner's state.
        """
        arrays = {str(number): leaf for number, leaf in enumerate(jax.tree.leaves(state))}
        with replacing(os.path.expanduser(path)) as temporary, temporary.open("wb") as file:
            np.savez(file, format_version=FORMAT_VERSION, learner=self._name(), **arrays)

    def load(self, path: str | os.PathLike, x: Array) -> Any:
        """Reads what `save` wrote, and refuses the state of another learner or other settings.

        Args:
            path: The file.
            x: Inputs like those of the stream, [N, ...].

        Returns:
            The state.
        """
        like, structure = jax.tree.flatten(jax.eval_shape(self.init, jax.random.key(0), x))
        try:
            with np.load(os.path.expanduser(path)) as file:
                version, name = int(file["format_version"]), str(file["learner"])
                arrays = [file[str(number)] for number in range(len(file.files) - 2)]
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"Cannot read a learner's state from {path}: {error}") from None
        if version > FORMAT_VERSION:
            raise InputError(f"{path} has format {version}, so it needs a newer ood_jax.")
        if name != self._name() or [a.shape for a in arrays] != [a.shape for a in like]:
            raise InputError(f"{path} is of another learner, other settings or other inputs.")
        return jax.tree.unflatten(structure, map(jnp.asarray, arrays))

    def _name(self) -> str:
        values = b"".join(np.asarray(leaf, np.float32).tobytes() for leaf in jax.tree.leaves(self))
        fields = (getattr(self, field.name) for field in fields_of(self))
        names = [value for value in fields if type(value) is tuple]  # Such as a GLS's features.
        return f"{type(self).__name__} {names} {hashlib.sha256(values).hexdigest()[:16]}"

    def require_labels(self, y: Any, mask: Any = None) -> None:
        """Refuses labels y[N] that are not among the classes, unless they are traced or masked.

        Args:
            y: Labels, [N].
            mask: Which rows are real, [N]. By default, all are.
        """
        require_labels(Labels.CLASSES, y, mask, self.classes)

    def _members(self, samples: Samples) -> Array:
        """Each real row's class, one-hot, [N, C]. Another label is refused, or NaN if traced."""
        if np.shape(samples.y) != (len(samples.x),):
            raise InputError(
                f"Expected one label for each of {len(samples.x):,} samples, not labels of shape "
                f"{np.shape(samples.y)}."
            )
        # Not `weights`, which is traced under jit even if the mask is concrete.
        self.require_labels(samples.y, samples.mask)
        is_member = jnp.asarray(samples.y)[:, None] == jnp.arange(self.classes)
        is_known = is_member.any(axis=1) | (samples.weights == 0)
        return jnp.where(is_known[:, None], is_member * samples.weights[:, None], jnp.nan)


def best(scores: Array) -> Array:
    """The first class with the top score, or -1 if none has a score or any is NaN.

    Args:
        scores: [N, C].

    Returns:
        Classes, [N].
    """
    return jnp.where(scores.max(axis=-1) > -jnp.inf, scores.argmax(axis=-1), -1)


def are_right(scores: Array, y: Array) -> Array:
    """1 where the best of scores[N, C] is y[N], and else 0.

    Scores of NaN give NaN, so that a run counts as diverged and not as wrong.

    Args:
        scores: [N, C].
        y: The labels, [N].

    Returns:
        Floats, [N].
    """
    return jnp.where(jnp.isnan(scores).any(axis=1), jnp.nan, best(scores) == y)


def as_floats(x: Array) -> Array:
    """Pixels over 255, and other inputs as they are."""
    x = jnp.asarray(x)
    return x / np.float32(255) if x.dtype == np.uint8 else x.astype(float)
