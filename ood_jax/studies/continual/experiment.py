"""One learner on one stream."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array, lax

from ood_jax import ops
from ood_jax.algorithms import Samples, StreamLearner
from ood_jax.algorithms.continual.learner import best
from ood_jax.data import Labelled, Stream
from ood_jax.sweep import Experiment, repeat
from ood_jax.sweep.experiment import Metrics, Step

Data = tuple[Labelled, Stream]
AUGMENTATIONS: dict[str, Any] = {"none": None, "baker": ops.baker_image, "henon": ops.henon_image}
_ORDER_FREE_ROWS, _EVALUATED_ROWS = 1024, 256


class ContinualExperiment(Experiment):
    """A step is a task, so `steps` is their number. Its data is `SharedData(Labelled, Streamer)`.

    After each step the metrics are, by task, the test rows that are `correct[T]` and `asked[T]`.
    The last adds each step's number of `samples[T]`, and any `validation_accuracy`.

    Attributes:
        learner: Who learns.
        batch_size: Samples per update. A learner that is free of order takes more at once. Static.
        epochs: Passes over each task, in new orders. Static.
        augment: With baker or henon, epoch e sees its images mapped e times. Static.
    """

    learner: StreamLearner
    batch_size: int = struct.field(pytree_node=False, default=32)
    epochs: int = struct.field(pytree_node=False, default=1)
    augment: str = struct.field(pytree_node=False, default="none")

    def init(self, key: Array, data: Data) -> Any:
        return self.learner.init(key, jnp.asarray(data[0].x[:1]))

    def advance(self, key: Array, state: Any, data: Data, start: Step, stop: Step) -> Any:
        def one(turn: Array, old: Any) -> Any:
            return self._epoch(jax.random.fold_in(key, turn), old, data, *divmod(turn, self.epochs))

        return lax.fori_loop(start * self.epochs, stop * self.epochs, one, state)

    def evaluate(self, key: Array, state: Any, data: Data) -> Metrics:
        tasks, count = data[1].evaluated["test"][1], len(data[1].rows)
        is_right = self._is_right(state, data, "test")
        return {
            "correct": jnp.bincount(tasks, is_right, length=count),
            "asked": jnp.bincount(tasks, length=count),
        }

    def conclude(self, key: Array, state: Any, data: Data) -> Metrics:
        metrics = {"samples": (data[1].rows >= 0).sum(axis=1)}
        if "validation" in data[1].evaluated:
            metrics["validation_accuracy"] = self._is_right(state, data, "validation").mean()
        return metrics

    def _epoch(self, key: Array, state: Any, data: Data, stage: Array, epoch: Array) -> Any:
        (labelled, stream), (order_key, key) = data, jax.random.split(key)
        rows, tasks = stream.rows[stage], stream.tasks[stage]
        if self.epochs > 1 and not self.learner.is_order_free:
            order = jnp.argsort(jax.random.uniform(order_key, rows.shape) + 2 * (rows < 0))
            rows, tasks = rows[order], tasks[order]
        size = min(_ORDER_FREE_ROWS if self.learner.is_order_free else self.batch_size, len(rows))
        batches = ((rows >= 0).sum() + size - 1) // size
        rows, tasks = (_blocks(part, size) for part in (rows, tasks))

        def update(key: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
            old, at = carry
            x, y = stream.samples(labelled, rows[at], tasks[at])
            if (warp := AUGMENTATIONS[self.augment]) is not None:
                x = lax.fori_loop(0, epoch, lambda _, images: jax.vmap(warp)(images), x)
            samples = Samples(x, y, rows[at] >= 0, epoch, stream.heads)
            return self.learner.update(key, old, samples), at + 1

        return repeat(update, key, (state, jnp.zeros((), int)), 0, batches)[0]

    def _is_right(self, state: Any, data: Data, part: str) -> Array:
        """1 or 0 for each row; or NaN, so that the run counts as diverged and not as wrong."""
        (labelled, stream), scorer = data, self.learner.scorer(state)
        rows, tasks = stream.evaluated[part]

        def block(given: tuple[Array, Array]) -> Array:
            x, y = stream.samples(labelled, *given)
            scores = scorer(x)
            if stream.heads is not None:
                scores = jnp.where(stream.heads == given[1][:, None], scores, -jnp.inf)
            return jnp.where(jnp.isnan(scores).any(axis=1), jnp.nan, best(scores) == y)

        size = min(_EVALUATED_ROWS, len(rows))
        return lax.map(block, (_blocks(rows, size), _blocks(tasks, size))).ravel()[: len(rows)]


def _blocks(values: Array, size: int) -> Array:
    return jnp.pad(values, (0, -len(values) % size), constant_values=-1).reshape(-1, size)
