"""The small network and the batches on which the peers' steps were recorded.

The recorded runs had no padding. Ours get NaN rows among the real ones, and a mask.
"""

import dataclasses
import json
import pathlib

import jax
import jax.numpy as jnp
import numpy as np

from ood_jax import algorithms as alg
from ood_jax.data import Batch

RECORD = json.loads((pathlib.Path(__file__).parent / "fixtures/domainbed.json").read_text())
KEY = jax.random.key(0)
STEP_KEYS = jax.random.split(KEY, 8)
# In other places in each environment, so that even and odd must count the real rows.
MASK = np.array([[1, 1, 1, 1, 1, 0, 0], [0, 1, 1, 0, 1, 1, 1], [1, 0, 1, 1, 1, 0, 1]], bool)
# By environment and then class.
GROUP_SIZES = 50, 4, 9, 20, 70, 3, 6, 30, 12


@dataclasses.dataclass(frozen=True)
class Network:
    """4 inputs, 5 tanh units, 4 ReLU features and 3 classes."""

    def init(self, key, x):
        return layers(jax.random.normal(key, (64,)))

    def apply(self, params, x):
        (w1, b1), (w2, b2), (w3, b3) = params
        features = jax.nn.relu(jnp.tanh(x @ w1 + b1) @ w2 + b2)
        return features @ w3 + b3, features


def layers(values, sizes=(4, 5, 4, 3)):
    values, result = jnp.asarray(values), []
    for index, width in enumerate(sizes[1:]):
        end = sizes[index] * width
        result.append((values[:end].reshape(-1, width), values[end : end + width]))
        values = values[end + width :]
    return result


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def batch_at(step):
    x, y = np.full((2, *MASK.shape, 4), np.nan), np.full((2, *MASK.shape), 99)
    x[:, MASK], y[:, MASK] = np.reshape(RECORD["x"], (2, -1, 4)), np.reshape(RECORD["y"], (2, -1))
    x, y = jnp.asarray(x)[step % 2], jnp.asarray(y)[step % 2]
    return Batch(x, y, jnp.asarray(MASK), jnp.array(RECORD["sizes"]))


def learner_of(case):
    method = getattr(alg, case["method"])
    return method(Network(), "softmax", **RECORD["shared"] | case["settings"])


def dfr_rows():
    """Standardised features [2, 30, 4], with 10 rows of each class in each environment."""
    y = np.tile(np.arange(3), (2, 10))
    x = np.random.default_rng(0).normal(size=(2, 30, 4)) + np.eye(4)[y]
    return (x - x.mean(axis=(0, 1))) / x.std(axis=(0, 1)), y
