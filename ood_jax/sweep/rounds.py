"""A loop over steps that a GPU runs with fewer kernels, and without waiting for the host.

Drawing a small batch takes several kernels, each shorter than its launch. And if a loop's length is
not fixed when it is compiled, the host reads its condition from the card before every turn. So the
steps go in rounds of a fixed length, and each round draws all of its batches at once.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ood_jax.divisors import largest_divisor
from ood_jax.sweep.experiment import Experiment, State, Step

# The scope's name ends with the length, by which an estimate counts the rounds.
ROUNDS_SCOPE = "in_rounds_of_"
_MOST_STEPS = 128
_MOST_BYTES = 2**23


def round_length(experiment: Experiment, drawn_bytes: int) -> int:
    """The most steps whose draws are small and that divide every interval between evaluations."""
    interval = math.gcd(*experiment.evaluation_steps)
    most = min(_MOST_STEPS, _MOST_BYTES // max(drawn_bytes, 1))
    return largest_divisor(interval, most)


def repeat_in_rounds(
    draw: Callable[[Array], Any],
    step: Callable[[Any, State], State],
    length: int,
    key: Array,
    state: State,
    start: Step,
    stop: Step,
) -> State:
    """Applies `state = step(draw(fold_in(key, t)), state)` for t from `start` up to `stop`.

    If `length` does not divide their number, the last round computes further steps and drops them.
    """

    def one_step(old: State, given: tuple[Array, Any]) -> tuple[State, None]:
        is_due, drawn = given
        new = step(drawn, old)
        return jax.tree.map(lambda a, b: jnp.where(is_due, a, b), new, old), None

    def one_round(number: Array, old: State) -> State:
        steps = start + number * length + jnp.arange(length)
        drawn = jax.vmap(lambda t: draw(jax.random.fold_in(key, t)))(steps)
        return lax.scan(one_step, old, (steps < stop, drawn))[0]

    with jax.named_scope(f"{ROUNDS_SCOPE}{length}"):
        return lax.fori_loop(0, (stop - start + length - 1) // length, one_round, state)
