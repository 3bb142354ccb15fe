"""The game of picking a target out from among distractors."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ood_jax.algorithms.games.game import Game, Variables, apply
from ood_jax.algorithms.games.losses import Rounds, judged
from ood_jax.ops.fusion import FUSING

_STEPS_SCORED_APART = 6
# Up to so many, one product with all objects is quicker than gathers: on a CPU, and on a GPU.
_OBJECTS_PER_CANDIDATE = 6, 16


class ReferentialGame(Game):
    """The speaker describes a target, and the listener picks it out from among distractors.

    The loss is the cross-entropy of the candidates' scores. A score is the dot product of what the
    listener hears and sees, or if it has such a method, its `score(heard[H], seen[D])`. Słowik,
    "Out-of-distribution generalisation in machine learning", 2022, section 5.1.2.
    """

    @property
    def has_own_score(self) -> bool:
        """Whether the listener has a method `score`."""
        return hasattr(self.listener, "score")

    def see(self, key: Array, listener: Variables, objects: Any) -> Array:
        """Gives what the listener makes of objects.

        Args:
            key: For an encoder that shuffles.
            listener: `agents.listener`.
            objects: Any pytree of arrays, [N, ...].

        Returns:
            A vector for each object, [N, D].
        """
        return apply(self.listener, listener, key, False, (objects, False), "see")[0]

    def score(self, listener: Variables, heard: Array, seen: Array) -> Array:
        """Scores every object against every message.

        Args:
            listener: `agents.listener`.
            heard: From `hear`, [R, H].
            seen: From `see`, [N, D].

        Returns:
            [R, N]. Unless the listener has its own `score`, it is `heard @ seen.T`.
        """
        if not self.has_own_score:
            return heard @ seen.T

        # One pair at a time, so that a listener cannot learn that the target comes first.
        def pair(message: Array, candidate: Array) -> Array:
            return self.listener.apply(listener, message, candidate, method="score")

        return jax.vmap(jax.vmap(pair, (None, 0)), (0, None))(heard, seen)

    def judge(
        self, outputs: Array, symbols: Array, objects: Any, candidates: Array
    ) -> dict[str, Array]:
        if self.loss is None:
            return {"loss": _cross_entropy(outputs)}
        shown = jax.tree.map(lambda x: jnp.asarray(x)[candidates], objects)
        described, first = jax.tree.map(lambda x: x[:, 0], shown), jnp.zeros(len(outputs), int)
        return judged(self.loss, Rounds(outputs, first, symbols, described, shown))

    def _meet(self, listener: Any, symbols: Array, objects: Any) -> Any:
        heard, seen = listener.hear(symbols), listener.see(objects, False)
        return listener.score(heard[0, -1], seen[0]) if self.has_own_score else (heard, seen)

    def _answer(
        self,
        key: Array,
        listener: Variables,
        symbols: Array,
        shown: Any,
        candidates: Array,
        train: bool,
    ) -> tuple[Array, Array, Variables]:
        seen, listener = apply(self.listener, listener, key, train, (shown, train), "see")
        heard, weights, listener = self._heard(listener, symbols, key if train else None)
        if self.has_own_score:
            by_round = jax.vmap(self.score, (None, 0, 0))
            return by_round(listener, heard, seen[candidates]), weights, listener
        return _scores(heard, seen, candidates), weights, listener

    def _errors(self, outputs: Array, *rest: Any) -> Array:
        return _cross_entropy(outputs) if self.loss is None else super()._errors(outputs, *rest)

    def _accuracy(self, weights: Array, outputs: Array, *rest: Any) -> Array:
        is_best = outputs == outputs.max(axis=-1, keepdims=True)
        return (weights * is_best[..., 0] / is_best.sum(axis=-1)).sum(axis=-1)


def _cross_entropy(scores: Array) -> Array:
    return -jax.nn.log_softmax(scores)[..., 0]


def _scores(heard: Array, seen: Array, candidates: Array) -> Array:
    """Of candidates[R, K] among seen[N, H], after each step of heard[R, T, H]: [R, T, K]."""
    if len(seen) <= _OBJECTS_PER_CANDIDATE[FUSING.value] * candidates.shape[1]:
        return jnp.take_along_axis(heard @ seen.T, candidates[:, None], axis=-1)
    shown = seen[candidates]
    if heard.shape[1] > _STEPS_SCORED_APART:
        return jnp.einsum("rth,rkh->rtk", heard, shown)
    # On a CPU, a batch of such small matrix products is slower than one of vectors for each step.
    steps = [jnp.einsum("rh,rkh->rk", step, shown) for step in jnp.unstack(heard, axis=1)]
    return jnp.stack(steps, axis=1)
