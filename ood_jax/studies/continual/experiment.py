"""One learner on one stream."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array, lax

from ood_jax import ops
from ood_jax.algorithms import Samples, StreamLearner
from ood_jax.algorithms.continual.learner import best
from ood_jax.data import Labelled, Stream
from ood_jax.studies.shared.blocks import as_blocks, map_blocks
from ood_jax.sweep import Experiment, repeat
from ood_jax.sweep.experiment import Metrics, Step

Data = tuple[Labelled, Stream]
_MAPS: dict[str, Any] = {"baker": ops.baker_image, "henon": ops.henon_image}
AUGMENTATIONS = ("none", *_MAPS, *(f"{name}_noise" for name in _MAPS))
_ORDER_FREE_ROWS, _EVALUATED_ROWS = 1024, 256
_NOISE_STREAM = 2**31 - 1  # Apart from the keys that a learner splits off.
# A prime number of blocks, so that labels that repeat in a cycle do not line up with them.
BLOCKS = 101
# With epochs = 0: the training rows that are checked, and the balanced accuracy that ends a task.
_CHECKED_ROWS, _LEARNT, _LEAST_UPDATES = 1024, 0.95, 50
# It also ends if the loss has not fallen to this share of its best for so many passes and updates.
_PROGRESS, _IDLE_PASSES, _IDLE_UPDATES = 0.9, 3, 400


class _Passes(NamedTuple):
    """The passes over a task so far, the best loss, the passes that it took, and whether to end."""

    count: Any
    best_loss: Any
    best_count: Any
    is_over: Any


class ContinualExperiment(Experiment):
    """A step is a task, so `steps` is their number. Its data is `SharedData(Labelled, Streamer)`.

    After each step the metrics are, by task, the test rows that are `correct[T]` and `asked[T]`;
    `balanced[T]`, the mean recall of the labels in tasks 1 to j; and `correct_by_block[B]`, where
    test row n is in block n mod 101. The last adds each step's number of `samples[T]`, the number
    of `labels_seen[T]` by its end, the stream's `task_of`, and any `validation_accuracy`.

    Attributes:
        learner: Who learns.
        batch_size: Samples per update. A learner that is free of order takes more at once. Static.
        epochs: Passes over each task, in new orders. With 0, a learner that depends on the order
            repeats a task until its balanced accuracy on the task's training rows is 95%, or its
            loss on them has stopped falling. Static.
        augment: With baker or henon, epoch e sees its images mapped e times. With baker_noise or
            henon_noise, it sees them with Gaussian noise that moves each as far. Static.
    """

    learner: StreamLearner
    batch_size: int = struct.field(pytree_node=False, default=32)
    epochs: int = struct.field(pytree_node=False, default=1)
    augment: str = struct.field(pytree_node=False, default="none")

    def init(self, key: Array, data: Data) -> Any:
        self.learner.require_labels(data[1].labels)
        return self.learner.init(key, jnp.asarray(data[0].x[:1]))

    def advance(self, key: Array, state: Any, data: Data, start: Step, stop: Step) -> Any:
        epochs = self.epochs or 1

        def one(turn: Array, old: Any) -> Any:
            own = jax.random.fold_in(key, turn)
            if self.epochs or self.learner.is_order_free:
                return self._epoch(own, old, data, *divmod(turn, epochs))
            return self._until_learnt(own, old, data, turn)

        return lax.fori_loop(start * epochs, stop * epochs, one, state)

    def evaluate(self, key: Array, state: Any, data: Data) -> Metrics:
        (labelled, stream), count = data, len(data[1].rows)
        rows, tasks = stream.evaluated["test"]
        is_right = self._judge(state, data, rows, tasks)[0]
        cells = jnp.zeros((count, self.learner.classes)).at[tasks, _labels(data, rows)]
        # A row that several tasks show stays in one block.
        blocks = jnp.arange(len(rows)) % len(labelled.test) % BLOCKS
        return {
            "correct": jnp.bincount(tasks, is_right, length=count),
            "asked": jnp.bincount(tasks, length=count),
            "balanced": _mean_recall(cells.add(is_right).cumsum(0), cells.add(1).cumsum(0)),
            "correct_by_block": jnp.bincount(
                blocks, is_right, length=min(BLOCKS, len(labelled.test))
            ),
        }

    def conclude(self, key: Array, state: Any, data: Data) -> Metrics:
        stream, count = data[1], len(data[1].rows)
        stages = jnp.where(stream.rows >= 0, jnp.arange(count)[:, None], count)
        first = jnp.full(self.learner.classes, count).at[_labels(data, stream.rows)].min(stages)
        metrics = {
            "samples": (stream.rows >= 0).sum(axis=1),
            "labels_seen": jnp.bincount(first, length=count).cumsum(),
        }
        if stream.task_of is not None:
            metrics["task_of"] = stream.task_of
        if "validation" in stream.evaluated:
            is_right = self._judge(state, data, *stream.evaluated["validation"])[0]
            metrics["validation_accuracy"] = is_right.mean()
        return metrics

    def _until_learnt(self, key: Array, state: Any, data: Data, stage: Array) -> Any:
        """Passes over a task. Only its training rows decide how many."""
        rows, tasks = data[1].rows[stage], data[1].tasks[stage]
        updates = -(-(rows >= 0).sum() // self.batch_size)
        rows, tasks = rows[:_CHECKED_ROWS], tasks[:_CHECKED_ROWS]  # Their order is random.
        is_real, cells = rows >= 0, jnp.zeros(self.learner.classes).at[_labels(data, rows)]

        def again(carry: tuple[Any, _Passes]) -> tuple[Any, _Passes]:
            old, passes = carry
            new = self._epoch(jax.random.fold_in(key, passes.count), old, data, stage, passes.count)
            is_right, losses = (
                jnp.where(is_real, part, 0) for part in self._judge(new, data, rows, tasks)
            )
            count, is_better = passes.count + 1, losses.sum() < _PROGRESS * passes.best_loss
            best_loss = jnp.where(is_better, losses.sum(), passes.best_loss)
            idle = jnp.where(is_better, 0, count - passes.best_count)
            recall = _mean_recall(cells.add(is_right), cells.add(1.0 * is_real))
            is_over = (recall >= _LEARNT) & (count * updates >= _LEAST_UPDATES) | (updates == 0)
            is_over |= (idle >= _IDLE_PASSES) & (idle * updates >= _IDLE_UPDATES)
            return new, _Passes(count, best_loss, count - idle, is_over)

        start = self.learner.begin_task(state), _Passes(0, jnp.inf, 0, False)
        return lax.while_loop(lambda carry: ~carry[1].is_over, again, start)[0]

    def _epoch(self, key: Array, state: Any, data: Data, stage: Array, epoch: Array) -> Any:
        (labelled, stream), (order_key, key) = data, jax.random.split(key)
        rows, tasks = stream.rows[stage], stream.tasks[stage]
        if self.epochs != 1 and not self.learner.is_order_free:
            order = jnp.argsort(jax.random.uniform(order_key, rows.shape) + 2 * (rows < 0))
            rows, tasks = rows[order], tasks[order]
        size = min(_ORDER_FREE_ROWS if self.learner.is_order_free else self.batch_size, len(rows))
        batches = ((rows >= 0).sum() + size - 1) // size
        rows, tasks = as_blocks(rows, size, fill=-1), as_blocks(tasks, size, fill=-1)

        def update(key: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
            old, at = carry
            x, y = stream.samples(labelled, rows[at], tasks[at])
            samples = Samples(self._augmented(key, x, epoch), y, rows[at] >= 0, epoch, stream.heads)
            return self.learner.update(key, old, samples), at + 1

        return repeat(update, key, (state, jnp.zeros((), int)), 0, batches)[0]

    def _augmented(self, key: Array, x: Array, epoch: Array) -> Array:
        if self.augment == "none":
            return x
        name, _, noise = self.augment.partition("_")
        mapped = lax.fori_loop(0, epoch, lambda _, images: jax.vmap(_MAPS[name])(images), x)
        if not noise:
            return mapped
        keys = jax.random.split(jax.random.fold_in(key, _NOISE_STREAM), len(x))
        return jax.vmap(ops.matched_noise)(keys, x, mapped)

    def _judge(self, state: Any, data: Data, rows: Array, tasks: Array) -> tuple[Array, Array]:
        """For each row, 1 if it is right or 0, and the cross-entropy of its scores.

        Scores of NaN give NaN, so that the run counts as diverged and not as wrong.
        """
        (labelled, stream), scorer = data, self.learner.scorer(state)

        def block(places: Array) -> tuple[Array, Array]:
            x, y = stream.samples(labelled, rows[places], tasks[places])
            scores = scorer(x)
            if stream.heads is not None:
                scores = jnp.where(stream.heads == tasks[places, None], scores, -jnp.inf)
            losses = jax.nn.logsumexp(scores, axis=1) - scores[jnp.arange(len(y)), y]
            return jnp.where(jnp.isnan(scores).any(axis=1), jnp.nan, best(scores) == y), losses

        return map_blocks(block, jnp.arange(len(rows)), _EVALUATED_ROWS)


def _labels(data: Data, rows: Array) -> Array:
    return data[1].labels[jnp.asarray(data[0].y)[rows]]


def _mean_recall(correct: Array, asked: Array) -> Array:
    """Over the labels that have rows, on the last axis."""
    return (correct / jnp.maximum(asked, 1)).sum(axis=-1) / jnp.maximum((asked > 0).sum(axis=-1), 1)
