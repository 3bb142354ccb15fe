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
Project = Callable[[Array], Array]


class Cell(NamedTuple):
    """A cell's weights. A step takes the input after `project`, or after `embedding`.

    Attributes:
        kind: One of the `CELLS`.
        input_kernel: [gates, I].
        input_bias: [gates], with all of the state's bias that is simply added to it.
        kernel: [H, gates].
        bias: The rest of the state's bias, which a GRU's reset gate multiplies.
    """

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

        input_kernel, input_bias = (
            uniform("input_kernel", gates, inputs),
            uniform("input_bias", gates),
        )
        kernel, bias = uniform("kernel", gates, hidden), uniform("bias", gates)
        added, rest = jnp.split(bias, [2 * hidden if kind == "gru" else gates])
        input_bias += jnp.pad(added, (0, len(rest)))
        return cls(kind, input_kernel, input_bias, _summed_first(kernel.T), rest)

    def project(self, x: Array) -> Array:
        return affine(x, self.input_kernel, self.input_bias)

    def embedding(self, kernel: Array, bias: Array) -> Project:
        """`project` after a dense layer with kernel[I, V]. For a small V, that is one product."""
        inputs, symbols = kernel.shape
        if symbols > inputs:
            return lambda x: self.project(affine(x, kernel, bias))
        # With the biases as a last row, the product that gives the gradient gives theirs too.
        table = affine(jnp.concatenate([kernel.T, bias[None]]), self.input_kernel)
        table += jnp.pad(self.input_bias[None], [(symbols, 0), (0, 0)])
        return lambda x: jnp.pad(x, [(0, 0), (0, 1)], constant_values=1) @ table

    def state(self, h: Array) -> State:
        return (h, jnp.zeros_like(h)) if self.kind == "lstm" else (h,)

    def step(self, state: State | None, projected: Array) -> State:
        """None is the state of zeros, which saves a product."""
        return _step(self.kind, self.kernel, self.bias, state, projected)

    def read(self, inputs: Array, project: Project) -> Array:
        """h after each step of a sequence [T, N, I], from zeros: [T, N, H]."""

        def one(state: State, x: Array) -> tuple[State, Array]:
            state = self.step(state, project(x))
            return state, state[0]

        first = self.step(None, project(inputs[0]))
        if len(inputs) == 1:
            return first[0][None]
        return jnp.concatenate([first[0][None], scan(one, first, inputs[1:])[1]])


@functools.partial(jax.jit, static_argnums=0)  # Traced once for all steps of a message.
def _step(kind: str, kernel: Array, bias: Array, state: State | None, projected: Array) -> State:
    own = jnp.zeros_like(kernel[0]) if state is None else state[0] @ kernel
    kept = 0.0 if state is None else state[-1]
    if kind == "rnn":
        return (jnp.tanh(projected + own),)
    if kind == "lstm":
        write, forget, new, show = jnp.split(projected + own, 4, axis=-1)
        c = nn.sigmoid(forget) * kept + nn.sigmoid(write) * jnp.tanh(new)
        return nn.sigmoid(show) * jnp.tanh(c), c
    x, h = jnp.split(projected, 3, axis=-1), jnp.split(own, 3, axis=-1)
    return (_gru(x[0] + h[0], x[1] + h[1], x[2], h[2] + bias, kept),)


@jax.custom_jvp
def _gru(reset: Array, keep: Array, given: Array, own: Array, kept: Array | float) -> Array:
    new = jnp.tanh(given + nn.sigmoid(reset) * own)
    return new + nn.sigmoid(keep) * (kept - new)


@_gru.defjvp
def _gru_slope(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """Factored, so that the gradient takes fewer kernels."""
    reset, keep, (given, own, kept) = nn.sigmoid(primals[0]), nn.sigmoid(primals[1]), primals[2:]
    d_reset, d_keep, d_given, d_own, d_kept = tangents
    new = jnp.tanh(given + reset * own)
    d_inner = d_given + reset * (d_own + own * (1 - reset) * d_reset)
    change = (1 - keep) * (1 - new * new) * d_inner + (kept - new) * keep * (1 - keep) * d_keep
    return new + keep * (kept - new), change + keep * d_kept


@jax.custom_jvp
def _summed_first(kernel: Array) -> Array:
    """The same kernel, whose gradient XLA sums over the steps before it transposes it.

    Its CPU backend would otherwise transpose each step's, but it fuses nothing into a concatenation
    along a long last axis.
    """
    return kernel


@_summed_first.defjvp
def _in_halves(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    halves = lax.optimization_barrier(jnp.array_split(tangents[0], 2, axis=1))
    return primals[0], jnp.concatenate(halves, axis=1)


def scan(step: Callable[[Any, Any], Any], state: Any, steps: Any) -> Any:
    """`lax.scan`, but a few steps are written out, which runs faster."""
    if (length := len(jax.tree.leaves(steps)[0])) > _UNROLLED_STEPS:
        return lax.scan(step, state, steps)
    outputs = []
    for index in range(length):
        state, output = step(state, jax.tree.map(lambda x, at=index: x[at], steps))
        outputs.append(output)
    return state, jax.tree.map(lambda *parts: jnp.stack(parts), *outputs)
