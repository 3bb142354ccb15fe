"""Makes random draws compile sooner on CPU, with the same bits.

JAX writes each draw there as a loop of several kernels. A model's initial weights and its keys
make dozens, which can be half of the compiling. Written out, as on other devices, a draw is part
of one kernel. Large draws stay loops, as XLA would repeat them in every kernel that reads them.
JAX's own written-out form is traced anew for each shape, which is a third of a game's lowering.
A loop over an array with a short last axis, such as 10 features, can take 20 s to compile.
"""

import functools
import math
from typing import Any

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo as hlo
from jax.extend.random import threefry2x32_p
from jax.interpreters import mlir

_MOST_WRITTEN_OUT = 2**16
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def rules() -> list[tuple[Any, Any]]:
    """A CPU lowering of the generator's primitive, where JAX has one of its own to replace."""
    looped: Any = mlir._platform_specific_lowerings["cpu"].get(threefry2x32_p)

    def lower(context: Any, *operands: Any) -> Any:
        if math.prod(shape := context.avals_out[0].shape) > _MOST_WRITTEN_OUT:
            return _in_long_rows(looped.rule, context, operands)
        return _written_out(shape, operands)

    return [(threefry2x32_p, lower)] if looped else []


def _in_long_rows(rule: Any, context: Any, operands: tuple[Any, ...]) -> list[Any]:
    """The rule, with the last axes merged as far back as they share a key."""
    shape, types = context.avals_out[0].shape, context.avals_in
    shapes = [(1,) * (len(shape) - one.ndim) + one.shape for one in types]
    keyed = [axis for axis in range(len(shape)) if shapes[0][axis] > 1 or shapes[1][axis] > 1]
    first = max(keyed, default=-1) + 1

    def merged(one: Any, sizes: tuple[int, ...]) -> Any:
        return one.update(shape=(*sizes[:first], math.prod(sizes[first:])))

    if any(sizes[first:] != shape[first:] for sizes in shapes[2:]):
        return rule(context, *operands)
    given = [*map(merged, types, shapes)]
    inner = context.replace(avals_in=given, avals_out=[merged(context.avals_out[0], shape)] * 2)
    results = rule(inner, *(map(_reshaped, operands, given)))
    return [*map(_reshaped, results, context.avals_out)]


def _reshaped(value: Any, like: Any) -> Any:
    return hlo.reshape(ir.RankedTensorType.get(like.shape, value.type.element_type), value)


def _written_out(shape: tuple[int, ...], operands: tuple[Any, ...]) -> list[Any]:
    """Threefry-2x32-20. Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011."""
    whole = ir.RankedTensorType.get(shape, ir.IntegerType.get_unsigned(32))

    def spread(value: Any) -> Any:
        axes = range(len(shape) - value.type.rank, len(shape))
        return hlo.broadcast_in_dim(whole, value, ir.DenseI64ArrayAttr.get([*axes]))

    @functools.cache
    def number(value: int) -> Any:
        return spread(mlir.ir_constant(np.uint32(value)))

    *keys, left, right = map(spread, operands)
    keys.append(hlo.xor(hlo.xor(*keys), number(_PARITY)))
    left, right = hlo.add(left, keys[0]), hlo.add(right, keys[1])
    for turn in range(1, 6):
        for bits in _ROTATIONS[(turn - 1) % 2]:
            left = hlo.add(left, right)
            high = hlo.shift_left(right, number(bits))
            right = hlo.xor(left, hlo.or_(high, hlo.shift_right_logical(right, number(32 - bits))))
        left = hlo.add(left, keys[turn % 3])
        right = hlo.add(hlo.add(right, keys[(turn + 1) % 3]), number(turn))
    return [left, right]
