"""Flax modules. Each is called as `module(x, train)`, and ends with a dense layer."""

from ood_jax.nets.cnn import CNN
from ood_jax.nets.mlp import MLP

__all__ = ["CNN", "MLP"]
