"""One layer of a `Transformer`, as a pure function of its weights."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from ood_jax.divisors import largest_divisor

ACTIVATIONS = {
    "gelu": lambda x: 0.5 * x * (1 + lax.erf(x * 0.5**0.5)),
    "gelu_tanh": nn.gelu,
    "relu": nn.relu,
}
_CACHED_SCORES = 2**16  # A CPU's cache holds so many between the two products of attention.


def layer(
    network: Any,
    weights: Any,
    x: Array,
    allowed: Array | None,
    key: Array | None = None,
    attend: Any = None,
    wanted: int | None = None,
) -> Array:
    """x[N, T, width] after a layer, or only its first `wanted` tokens.

    `allowed[N, T or 1, T]` says which tokens each token may read, and a `key` turns dropout on.
    """

    def attention(x: Array) -> Array:
        joined = dense(weights["qkv"], x).reshape(*x.shape[:2], 3, network.heads, -1)
        query, keys, values = joined.transpose(2, 0, 3, 1, 4)
        # XLA's CPU backend joins a sum to the scores' product, and would not join a choice.
        least = jnp.asarray(jnp.finfo(query.dtype).min / 2, query.dtype)
        bias = None if allowed is None else jnp.where(allowed[:, None], 0, least)
        mixed = (attend or _attend)(query[:, :, :wanted], keys, values, bias).swapaxes(1, 2)
        return dense(weights["out"], mixed.reshape(*mixed.shape[:2], -1))

    def perceptron(x: Array) -> Array:
        return dense(weights["down"], ACTIVATIONS[network.activation](dense(weights["up"], x)))

    for number, (name, branch) in enumerate([("attention", attention), ("network", perceptron)]):
        own_norm = functools.partial(norm, weights[f"{name}_norm"], epsilon=network.epsilon)
        change, x = branch(own_norm(x) if network.patch else x), x[:, :wanted]
        if network.layer_scale:
            change *= weights[f"{name}_gain"]["scale"]
        if key is not None:
            share = 1 - network.dropout
            change *= jax.random.bernoulli(jax.random.fold_in(key, number), share, x.shape) / share
        x = x + change if network.patch else own_norm(x + change)
    return x


def _attend(query: Array, key: Array, value: Array, bias: Array | None) -> Array:
    """softmax(Q K' / sqrt(D) + bias) V, for [..., T, D]."""
    scores = jnp.einsum("...qd,...kd->...qk", query * query.shape[-1] ** -0.5, key)
    scores = scores if bias is None else scores + bias
    weights = jnp.exp(scores - lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    return weights @ value / weights.sum(axis=-1, keepdims=True)


def attend_in_turn(query: Array, key: Array, value: Array, bias: Array | None) -> Array:
    """Attention for [N, heads, T, D], which on a CPU takes a few heads at a time."""
    count, heads, length = query.shape[:3]
    size = largest_divisor(heads, _CACHED_SCORES // (length * key.shape[2]))

    def in_turn() -> Array:
        def some(given: tuple[Array, ...]) -> Array:
            query, key, value, row = given
            return _attend(query, key, value, None if bias is None else bias[row])

        parts = (one.reshape(-1, size, *one.shape[2:]) for one in (query, key, value))
        rows = jnp.arange(count).repeat(heads // size)
        return lax.map(some, (*parts, rows)).reshape(query.shape)

    return lax.platform_dependent(cpu=in_turn, default=lambda: _attend(query, key, value, bias))


def dense(weights: Any, x: Array) -> Array:
    """A dense layer over the last axis, as one matrix product."""
    rows = x.reshape(-1, x.shape[-1]) @ weights["kernel"] + weights["bias"]
    return rows.reshape(*x.shape[:-1], -1)


def norm(weights: Any, x: Array, epsilon: float) -> Array:
    """A layer norm over the last axis."""
    centred = x - x.mean(axis=-1, keepdims=True)
    factor = lax.rsqrt(jnp.square(centred).mean(axis=-1, keepdims=True) + epsilon)
    return centred * factor * weights["scale"] + weights["bias"]
