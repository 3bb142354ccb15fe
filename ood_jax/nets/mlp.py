"""The multilayer perceptron."""

import flax.linen as nn
from jax import Array

from ood_jax.nets.layers import batch_norm


class MLP(nn.Module):
    """x[N, ...] -> [N, outputs], through a ReLU layer of each `hidden` width, if there are any.

    Weights start Xavier-uniform and biases at zero.
    """

    outputs: int
    hidden: tuple[int, ...] = (64, 64)
    dropout: float = 0.0
    batch_norm: bool = False

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        initial = nn.initializers.xavier_uniform()
        x = x.reshape(len(x), -1)
        for width in self.hidden:
            x = nn.Dense(width, kernel_init=initial)(x)
            if self.batch_norm:
                x = batch_norm(x, train)
            x = nn.Dropout(self.dropout, deterministic=not train)(nn.relu(x))
        return nn.Dense(self.outputs, kernel_init=initial)(x)
