"""Keeps convolutions on XLA's fast CPU kernels.

Those take only channels-last operands. XLA transposes others to fit, but not inside a loop, where
the gradient of a convolution then runs 30 times slower. So the transposes are written out here.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# More groups than this are a depthwise layer, which XLA should see whole.
_MAX_SPLIT_GROUPS = 16


def rule(mlir: Any) -> Any:
    """A CPU lowering of `lax.conv_general_dilated_p`."""
    primitive = lax.conv_general_dilated_p

    def lower(context: Any, *operands: Any, **params: Any) -> Any:
        given = params["dimension_numbers"]
        if given == _channels_last(given) and not _is_split(params):
            usual = mlir._platform_specific_lowerings["cpu"][primitive].rule
            return usual(context, *operands, **params)
        return mlir.lower_fun(lambda x, w: _convolve(x, w, params), False)(context, *operands)

    return lower


def _convolve(x: Array, kernel: Array, params: dict[str, Any]) -> Array:
    of_x, of_kernel, of_result = given = params["dimension_numbers"]
    x = x.transpose(of_x[0], *of_x[2:], of_x[1])
    kernel = kernel.transpose(*of_kernel[2:], of_kernel[1], of_kernel[0])
    params = {**params, "dimension_numbers": _channels_last(given)}
    pieces = [(x, kernel)]
    if _is_split(params):
        by_batch, by_feature = params["batch_group_count"], params["feature_group_count"]
        groups = by_batch * by_feature
        inputs = jnp.split(x, groups, axis=0 if by_batch > 1 else -1)
        pieces = list(zip(inputs, jnp.split(kernel, groups, axis=-1), strict=True))
        params |= {"batch_group_count": 1, "feature_group_count": 1}
    results = [lax.conv_general_dilated_p.bind(*piece, **params) for piece in pieces]
    order = np.argsort([of_result[0], *of_result[2:], of_result[1]])
    return jnp.concatenate(results, axis=-1).transpose(order.tolist())


def _is_split(params: dict[str, Any]) -> bool:
    """Whether it has a few groups, as `vmap` over environments makes."""
    return 1 < params["batch_group_count"] * params["feature_group_count"] <= _MAX_SPLIT_GROUPS


def _channels_last(like: lax.ConvDimensionNumbers) -> lax.ConvDimensionNumbers:
    last = len(like.lhs_spec) - 1
    images = (0, last, *range(1, last))
    return lax.ConvDimensionNumbers(images, (last, last - 1, *range(last - 1)), images)
