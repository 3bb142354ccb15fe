import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import quick_jit

from ood_jax import nets

KEY = jax.random.key(0)
OBJECTS = np.random.default_rng(0).normal(size=(6, 2)).astype("f")


def dense(p, name, x):
    return x @ p[f"{name}kernel"].T + p[f"{name}bias"]


def plain_step(kind, p, x, h, c):
    given, own = dense(p, "input_", x), dense(p, "", h)
    if kind == "rnn":
        return jnp.tanh(given + own), c
    if kind == "lstm":
        write, forget, new, show = jnp.split(given + own, 4, axis=-1)
        c = jax.nn.sigmoid(forget) * c + jax.nn.sigmoid(write) * jnp.tanh(new)
        return jax.nn.sigmoid(show) * jnp.tanh(c), c
    reset, keep, _ = jnp.split(jax.nn.sigmoid(given + own), 3, axis=-1)
    new = jnp.tanh(jnp.split(given, 3, axis=-1)[2] + reset * jnp.split(own, 3, axis=-1)[2])
    return (1 - keep) * new + keep * h, c


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "vocabulary", "length", "hidden"),
    [("gru", 3, 3, 5), ("gru", 7, 6, 5), ("lstm", 3, 2, 5), ("rnn", 3, 2, 1)],
)
def test_agents_and_their_gradients_equal_the_plain_layers(kind, vocabulary, length, hidden):
    speaker = nets.Speaker(None, vocabulary, length, hidden, 4, kind)
    listener = nets.Listener(None, hidden, 4, kind)
    given = OBJECTS, np.arange(6), lambda _, logits: jax.nn.softmax(logits), KEY

    def shapes():
        (symbols, _), own = speaker.init_with_output(KEY, *given)
        return own["params"], listener.init(KEY, symbols, method="hear")["params"]

    def ours(says, hears):
        symbols, _ = speaker.apply({"params": says}, *given)
        return listener.apply({"params": hears}, symbols, method="hear")

    def plain(says, hears):
        zeros, x, states = jnp.zeros((6, hidden)), says["start"], []
        speaking, listening = (jnp.tanh(dense(says, "head_", OBJECTS)), zeros), (zeros, zeros)
        for _ in range(length):
            speaking = plain_step(kind, says, x, *speaking)
            symbol = jax.nn.softmax(dense(says, "logits_", speaking[0]))
            listening = plain_step(kind, hears, dense(hears, "embedding_", symbol), *listening)
            x, states = dense(says, "embedding_", symbol), [*states, listening[0]]
        return jnp.stack(states, axis=1)

    rng = np.random.default_rng(1)
    params = jax.tree.map(lambda x: rng.normal(size=x.shape).astype("f"), jax.eval_shape(shapes))
    slopes = rng.normal(size=(6, length, hidden)).astype("f")

    def with_gradients(function):
        states, backward = jax.vjp(function, *params)
        return jax.tree.leaves((states, backward(slopes)))

    both = quick_jit(lambda: (with_gradients(ours), with_gradients(plain)))()
    for found, expected in zip(*both, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
