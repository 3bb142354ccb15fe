"""Recurrent cells with PyTorch's equations and initial weights, whose gates share one product."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from ood_jax.errors import choose
from ood_jax.nets.layers import affine, weights

CELLS = {"gru": 3, "lstm": 4, "rnn": 1}  # Their numbers of gates.
_UNROLLED_STEPS = 4

State = tuple[Array, ...]  # h, and in an LSTM also c, each [N, H].


class Cell(NamedTuple):
    """A cell's weights. A step takes the input after `project`, which many steps can share."""

    kind: str
    input_kernel: Array
    input_bias: Array
    kernel: Array
    bias: Array

    @classmethod
    def within(cls, module: nn.Module, kind: str, inputs: int, hidden: int) -> "Cell":
        """Declares the weights as parameters of a compact module."""
        kind = choose(kind, CELLS, "cell")
        gates, bound = CELLS[kind] * hidden, hidden**-0.5

        def uniform(name: str, *shape: int) -> Array:
            initial = functools.partial(jax.random.uniform, minval=-bound, maxval=bound)
            return weights(module, name, initial, shape)

        given = uniform("input_kernel", gates, inputs), uniform("input_bias", gates)
        return cls(kind, *given, uniform("kernel", gates, hidden), uniform("bias", gates))

    def project(self, x: Array) -> Array:
        return affine(x, self.input_kernel, self.input_bias)

    def state(self, h: Array) -> State:
        return (h, jnp.zeros_like(h)) if self.kind == "lstm" else (h,)

    def step(self, state: State | None, projected: Array) -> State:
        """None is the state of zeros, which saves a product."""
        own = self.bias if state is None else affine(state[0], self.kernel, self.bias)
        return _gated(self.kind, projected, own, 0.0 if state is None else state[-1])

    def read(self, projected: Array) -> Array:
        """h after each step of a sequence [T, N, gates], from zeros: [T, N, H]."""

        def one(state: State, x: Array) -> tuple[State, Array]:
            state = self.step(state, x)
            return state, state[0]

        first = self.step(None, projected[0])
        if len(projected) == 1:
            return first[0][None]
        return jnp.concatenate([first[0][None], scan(one, first, projected[1:])[1]])


@functools.partial(jax.jit, static_argnums=0)  # Traced once for all steps of a message.
def _gated(kind: str, projected: Array, own: Array, kept: Array | float) -> State:
    if kind == "rnn":
        return (jnp.tanh(projected + own),)
    if kind == "lstm":
        write, forget, new, show = jnp.split(projected + own, 4, axis=-1)
        c = nn.sigmoid(forget) * kept + nn.sigmoid(write) * jnp.tanh(new)
        return nn.sigmoid(show) * jnp.tanh(c), c
    x, h = jnp.split(projected, 3, axis=-1), jnp.split(own, 3, axis=-1)
    new = jnp.tanh(x[2] + nn.sigmoid(x[0] + h[0]) * h[2])
    return (new + nn.sigmoid(x[1] + h[1]) * (kept - new),)


def scan(step: Callable[[Any, Any], Any], state: Any, steps: Any) -> Any:
    """`lax.scan`, but a few steps are written out, which runs faster."""
    if (length := len(jax.tree.leaves(steps)[0])) > _UNROLLED_STEPS:
        return lax.scan(step, state, steps)
    outputs = []
    for index in range(length):
        state, output = step(state, jax.tree.map(lambda x, at=index: x[at], steps))
        outputs.append(output)
    return state, jax.tree.map(lambda *parts: jnp.stack(parts), *outputs)
