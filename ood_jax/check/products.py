"""Matrix products and a convolution with its gradients, which NumPy can give in float64."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.lib.stride_tricks import sliding_window_view

from ood_jax.check.values import Values, samples_of
from ood_jax.sweep import Experiment, Trial
from ood_jax.sweep.experiment import Metrics, Step

# Multiples of 64, since a GPU may keep a small or odd product away from its tensor cores.
_SHAPES = (512, 512), (512, 512), (8, 16, 16, 64), (3, 3, 64, 64), (8, 14, 14, 64)


class Products(NamedTuple):
    matrices: Any
    bfloat16_matrices: Any
    convolution: Any
    input_gradient: Any
    kernel_gradient: Any


class ProductExperiment(Experiment):
    """Multiplies as a user's model would, without naming a precision."""

    def init(self, key: Array, data: Any) -> Products:
        a, b, images, kernel, cotangent, coarse = data
        half = coarse.astype(jnp.bfloat16)
        of_halves = jnp.matmul(half, half, preferred_element_type=jnp.float32)
        outputs, backward = jax.vjp(_convolve, images, kernel)
        return Products(a @ b, of_halves, outputs, *backward(cotangent))

    def advance(self, key: Array, state: Products, data: Any, start: Step, stop: Step) -> Products:
        return state

    def evaluate(self, key: Array, state: Products, data: Any) -> Metrics:
        return {}


def trial() -> Trial:
    """The products of random operands, which are the same on every seed."""
    rng = np.random.default_rng(0)
    operands = [rng.standard_normal(shape, np.float32) for shape in _SHAPES]
    coarse = operands[0].astype(jnp.bfloat16).astype(np.float32)
    return Trial(ProductExperiment(), [*operands, coarse])


def exact() -> Values:
    """What each of its runs should give."""
    a, b, images, kernel, cotangent, coarse = (array.astype(float) for array in trial().data)
    windows = sliding_window_view(images, (3, 3), (1, 2))
    padded = np.pad(cotangent, ((0, 0), (2, 2), (2, 2), (0, 0)))
    around = sliding_window_view(padded, (3, 3), (1, 2))
    products = Products(
        a @ b,
        coarse @ coarse,
        np.einsum("nhwcij,ijco->nhwo", windows, kernel, optimize=True),
        np.einsum("nhwoij,ijco->nhwc", around, kernel[::-1, ::-1], optimize=True),
        np.einsum("nhwcij,nhwo->ijco", windows, cotangent, optimize=True),
    )
    return {name: np.asarray(x, float) for name, x in jax.jit(samples_of)(products).items()}


def _convolve(images: Array, kernel: Array) -> Array:
    layout = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(images, kernel, (1, 1), "VALID", dimension_numbers=layout)
