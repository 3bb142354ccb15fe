"""Layers with PyTorch's defaults, which the published networks were trained with."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

FAN_IN_UNIFORM = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
HE_NORMAL = nn.initializers.he_normal()


def dense(width: int, name: str | None = None, bias: bool = True) -> nn.Dense:
    """A dense layer, which on a map is a 1x1 convolution."""
    return nn.Dense(width, use_bias=bias, kernel_init=FAN_IN_UNIFORM, name=name)


def weights(module: nn.Module, name: str, initial: Any, shape: tuple[int, ...]) -> Array:
    """`module.param`, which to check an existing array's shape would trace `initial` again."""
    found: Any = module.get_variable("params", name)
    if isinstance(found, Array) and found.shape == shape:
        return found
    return module.param(name, initial, shape)


@jax.jit  # Traced once for each shape, however many layers and steps have it.
def affine(x: Array, kernel: Array, bias: Array | float = 0.0) -> Array:
    """x[..., I] times kernel[O, I].

    A gradient comes in this layout. For Flax's, XLA's CPU backend transposes it within the
    optimiser's loops, which makes those of a large layer several times as slow.
    """
    return jnp.einsum("...i,oi->...o", x, kernel) + bias


def conv(
    width: int,
    stride: int = 1,
    size: int = 3,
    dilation: int = 1,
    bias: bool = True,
    initial: Any = FAN_IN_UNIFORM,
    name: str | None = None,
) -> nn.Conv:
    """A square convolution, padded equally on both sides, as "SAME" is not at stride 2."""
    return nn.Conv(
        width,
        (size, size),
        stride,
        padding=dilation * (size // 2),
        kernel_dilation=dilation,
        use_bias=bias,
        kernel_init=initial,
        name=name,
    )


class BatchNorm(nn.BatchNorm):
    """Flax's in training, over the last axis, as one factor and one shift for each channel.

    The gradient then needs no centred copy of x, which saves three passes over a large map. Its
    base class gets it a mask of any padding, and its name keeps the names of its variables.
    """

    @nn.compact
    def __call__(self, x: Array, *, mask: Array | None = None) -> Array:  # type: ignore[override]
        axes, like = tuple(range(x.ndim - 1)), (x.shape[-1:], jnp.float32)
        mean = jnp.mean(x, axes, where=mask)
        variance = jnp.maximum(0.0, jnp.mean(x * x, axes, where=mask) - mean * mean)
        for name, first, now in (("mean", jnp.zeros, mean), ("var", jnp.ones, variance)):
            kept = self.variable("batch_stats", name, first, *like)
            if not self.is_initializing():
                kept.value = self.momentum * kept.value + (1 - self.momentum) * now
        factor = jax.lax.rsqrt(variance + self.epsilon) * self.param(
            "scale", self.scale_init, *like
        )
        return x * factor + (self.param("bias", self.bias_init, *like) - mean * factor)


def batch_norm(x: Array, train: bool, name: str | None = None) -> Array:
    """Batch norm whose statistics keep 0.9 of their past."""
    kind = BatchNorm if train and x.ndim == 4 and x.dtype == jnp.float32 else nn.BatchNorm
    return kind(use_running_average=not train, momentum=0.9, name=name)(x)
