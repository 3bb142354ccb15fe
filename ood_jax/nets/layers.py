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


def batch_norm(x: Array, train: bool, name: str | None = None) -> Array:
    """Batch norm whose statistics keep 0.9 of their past."""
    return nn.BatchNorm(use_running_average=not train, momentum=0.9, name=name)(x)
