"""What a population says of some objects, and how well it is understood, with discrete messages."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ood_jax import ops
from ood_jax.algorithms import Agents, ReferentialGame
from ood_jax.studies.shared.blocks import map_blocks, map_stacked

SUBSTITUTES, _SUBSTITUTED_ROWS, _SHUFFLED_ROUNDS = 12, 2000, 4096
_BLOCK, _IMAGE_BLOCK = 512, 64
_expected_accuracy = jax.jit(ops.expected_accuracy, static_argnums=2)  # Traced once for all uses.


class Conversation:
    """Every speaker's messages about the objects of some splits, and every listener's view of them.

    Attributes:
        messages: By split, [speakers, N, L].
    """

    def __init__(
        self,
        key: Array,
        game: ReferentialGame,
        agents: Agents,
        fetch: Callable[[Array], Any],
        splits: dict[str, Array],
        distractors: int,
    ) -> None:
        self.game, self.listeners, self.distractors = game, agents.listener, distractors

        def encode(rows: Array) -> tuple[Array, Array]:
            size = len(jax.tree.leaves(agents.speaker)[0])
            keys = jax.random.split(jax.random.fold_in(key, rows[0]), 1 + 2 * size)
            objects = game.perceive(keys[0], agents.trunk, fetch(rows))
            said = map_stacked(
                lambda own: game.speak(own[0], own[1], objects), (keys[1::2], agents.speaker)
            )
            seen = map_stacked(
                lambda own: game.see(own[0], own[1], objects), (keys[2::2], agents.listener)
            )
            return said.swapaxes(0, 1), seen.swapaxes(0, 1)

        # All splits go through one loop, so that the encoders are compiled once.
        rows = jnp.concatenate([*splits.values()])
        is_image = any(x.ndim == 4 for x in jax.tree.leaves(jax.eval_shape(fetch, rows)))
        said, seen = _in_blocks(encode, rows, _IMAGE_BLOCK if is_image else _BLOCK)
        self._said, self._seen = said.swapaxes(0, 1), seen.swapaxes(0, 1)
        self._spans, start = {}, 0
        for name, part in splits.items():
            self._spans[name], start = slice(start, start + len(part)), start + len(part)
        self.messages = {name: self._said[:, span] for name, span in self._spans.items()}

    def accuracies(self, splits: list[str]) -> dict[str, Array]:
        """By split, the mean over all its possible rounds, [speakers, listeners]."""

        def pair(listener: Any, seen: Array, said: Array) -> dict[str, Array]:
            spans = {name: self._spans[name] for name in splits}
            return {
                name: self._wins(listener, said[span], seen[span]).mean()
                for name, span in spans.items()
            }

        by_listener = map_stacked(
            lambda own: map_stacked(lambda said: pair(own[0], own[1], said), self._said),
            (self.listeners, self._seen),
        )
        return {name: matrix.T for name, matrix in by_listener.items()}

    def shuffled(self, key: Array, split: str) -> Array:
        """The first pair's accuracy when each message is about a random object instead."""
        listener, said, seen = self._first_pair(split)
        about, targets = jax.random.randint(key, (2, _SHUFFLED_ROUNDS), 0, len(said))
        return self._wins(listener, said[about], seen, targets).mean()

    def substitution(self, split: str) -> dict[str, Array]:
        """The first pair's commonest first `symbols`, how often each is `sent`, and the `accuracy`
        [sent, heard] when one is replaced by another.
        """
        listener, said, seen = self._first_pair(split)
        said, vocabulary = said[:_SUBSTITUTED_ROWS], self.game.speaker.vocab_size
        counts = jnp.bincount(said[:, 0], length=vocabulary)
        symbols = jnp.sort(lax.top_k(counts, min(SUBSTITUTES, vocabulary))[1])
        wins = lax.map(lambda new: self._wins(listener, said.at[:, 0].set(new), seen), symbols)
        totals = ((said[:, 0] == symbols[:, None])[:, None] * wins).sum(axis=-1)
        sent = counts[symbols]
        return {"symbols": symbols, "sent": sent, "accuracy": totals / sent.clip(1)[:, None]}

    def _first_pair(self, split: str) -> tuple[Any, Array, Array]:
        listener = jax.tree.map(lambda x: x[0], self.listeners)
        return listener, self.messages[split][0], self._seen[0, self._spans[split]]

    def _wins(self, listener: Any, said: Array, seen: Array, targets: Any = None) -> Array:
        targets = jnp.arange(len(said)) if targets is None else targets

        def block(rows: Array) -> Array:
            scores = self.game.hear(listener, said[rows]) @ seen.T
            return _expected_accuracy(scores, targets[rows], self.distractors)

        return _in_blocks(block, jnp.arange(len(said)), _BLOCK)


def _in_blocks(function: Callable[[Array], Any], rows: Array, most: int) -> Any:
    """In the fewest blocks, made as small as they can be so that little is padding."""
    return map_blocks(function, rows, math.ceil(len(rows) / math.ceil(len(rows) / most)))
