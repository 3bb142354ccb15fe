"""A plain convolutional network."""

import math

import flax.linen as nn
from jax import Array, lax

from ood_jax.nets.layers import batch_norm, conv, dense


class GroupNorm(nn.Module):
    """`nn.GroupNorm` for x[N, H, W, C]. Summing over the pixels first is faster on CPU."""

    groups: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        def by_group(values: Array) -> Array:
            means = values.mean(axis=(1, 2)).reshape(len(x), self.groups, -1).mean(axis=-1)
            return means.repeat(x.shape[-1] // self.groups, axis=1)[:, None, None]

        mean = by_group(x)
        factor = lax.rsqrt(nn.relu(by_group(x**2) - mean**2) + 1e-5)
        factor *= self.param("scale", nn.initializers.ones, x.shape[-1:])
        return x * factor + (
            self.param("bias", nn.initializers.zeros, x.shape[-1:]) - mean * factor
        )


class CNN(nn.Module):
    """x[N, H, W, C] -> [N, outputs]: per `hidden` width a 3x3 convolution, ReLU and a norm; a mean.

    The norm is over 8 groups of channels, or as many as divide the width, unless `batch_norm`.
    `strides` are those of the first layers, and the others have stride 2. With widths
    (64, 128, 128, 128) and strides (1, 2, 1, 1) it is the MNIST network of Gulrajani and Lopez-Paz,
    "In Search of Lost Domain Generalization", 2021.
    """

    outputs: int
    hidden: tuple[int, ...] = (32, 64, 128)
    strides: tuple[int, ...] = ()
    dropout: float = 0.0
    batch_norm: bool = False

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        for index, width in enumerate(self.hidden):
            stride = self.strides[index] if index < len(self.strides) else 2
            x = nn.relu(conv(width, stride)(x))
            x = batch_norm(x, train) if self.batch_norm else GroupNorm(math.gcd(width, 8))(x)
        x = nn.Dropout(self.dropout, deterministic=not train)(x.mean(axis=(1, 2)))
        return dense(self.outputs)(x)
