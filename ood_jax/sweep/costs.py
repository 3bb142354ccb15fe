"""How long a compiled program would take if every kernel ran at a card's full rates.

XLA's own cost analysis is not available for a described card, and it counts a loop's body once. So
the operations and bytes are counted here, from the kernels that the compiler has chosen.
"""

import collections
import dataclasses
import math
import re
from collections.abc import Callable

from ood_jax.sweep.cards import Card
from ood_jax.sweep.hlo import Computation, Instruction

_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "partition-id"}
_SLICES = {"slice", "dynamic-slice", "gather"}
_UPDATES = {"dynamic-update-slice", "scatter"}
_ARITHMETIC = {
    *("add", "subtract", "multiply", "divide", "maximum", "minimum", "power", "sqrt", "rsqrt"),
    *("exponential", "log", "log-plus-one", "logistic", "tanh"),
    *("and", "or", "xor", "shift-left", "shift-right-logical"),
}


@dataclasses.dataclass(frozen=True)
class Cost:
    """What some kernels cost one device. Each takes as long as its slower part.

    Attributes:
        seconds: The sum over kernels of max(operations / their rate, bytes / theirs).
        flops: The operations in matrix products and convolutions. A multiply-add is two.
        bytes: What is read from memory and written to it.
        kernels: How many are launched. `seconds` has nothing for launching them.
    """

    seconds: float = 0.0
    flops: float = 0.0
    bytes: float = 0.0
    kernels: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def __mul__(self, times: float) -> "Cost":
        return Cost(*(times * value for value in vars(self).values()))


def cost(
    program: Computation, card: Card, turns: Callable[[Instruction], float] = lambda loop: 1
) -> Cost:
    """The cost of one call. A conditional counts as its cheapest branch.

    `turns` gives the length of each loop whose length the compiler does not know.
    """
    total = Cost()
    for one in program.instructions:
        if one.opcode == "while":
            length = known_length(one)
            total += cost(one.called[1], card, turns) * (turns(one) if length is None else length)
        elif one.opcode in ("conditional", "call", "async-start"):
            total += min((cost(way, card, turns) for way in one.called), key=lambda c: c.seconds)
        elif one.opcode not in _FREE and not one.opcode.endswith("-done"):
            total += _kernel(one, card)
    return total


def known_length(loop: Instruction) -> int | None:
    """How often a loop runs, if that is fixed when it is compiled."""
    length = loop.find(r'"known_trip_count":\{"n":"(\d+)"')
    return int(length) if length else None


def product_flops(one: Instruction) -> float:
    """The operations of a matrix product or a convolution, and 0 for anything else."""
    if one.opcode == "dot" or re.match(r"__cublas\$(gemm|lt\$matmul)", one.target):
        axes = re.findall(r"\d+", one.find(r"lhs_contracting_dim\w+\W+?[{\[](.*?)[}\]]"))
        sizes = one.operands[0].shapes[0].sizes
        return 2 * one.shapes[0].size * math.prod(sizes[int(axis)] for axis in axes)
    if one.opcode == "convolution" or one.target.startswith("__cudnn$conv"):
        first, second, result = (array.shapes[0] for array in (*one.operands[:2], one))
        # A backward kernel does as much as the forward one, whose labels it has.
        outputs, kernel = {
            "__cudnn$convBackwardInput": (first, second),
            "__cudnn$convBackwardFilter": (second, result),
        }.get(one.target, (result, second))
        channels = kernel.sizes[one.find(r"dim_labels=\w+?_(\w+)->").index("o")]
        return 2 * outputs.size * kernel.size / channels
    return 0


def _kernel(one: Instruction, card: Card) -> Cost:
    inside = [*one.called[0].walk()] if one.opcode == "fusion" else [one]
    flops = seconds = 0.0
    for part in inside:
        if count := product_flops(part):
            is_half = part.operands[0].shapes[0].dtype in ("bf16", "f16")
            flops += count
            seconds += count / (card.bfloat16_flops if is_half else card.float32_flops)
        elif part.opcode in _ARITHMETIC:
            seconds += part.size / card.float32_flops
        elif part.opcode == "reduce":
            each = sum(step.opcode in _ARITHMETIC for step in part.called[0].instructions)
            seconds += max(each, 1) * part.operands[0].size / card.float32_flops
    moved = _bytes_moved(one)
    return Cost(max(seconds, moved / card.bytes_per_second), flops, moved, 1)


def _bytes_moved(kernel: Instruction) -> float:
    """A slice or a gather reads only what it takes, and an update writes only what it changes."""
    if kernel.target:  # A library's further result is its scratch space.
        return kernel.shapes[0].bytes + sum(operand.bytes for operand in kernel.operands)
    if kernel.opcode == "fusion":
        inside, root = kernel.called[0]
        inputs = [one for one in inside if one.opcode == "parameter"]
    else:
        inside, root, inputs = [kernel], kernel, kernel.operands
    # The share of each array that the result needs.
    needed: dict[str, float] = collections.defaultdict(float, {root.name: 1.0})
    for one in reversed(inside):
        for position, operand in enumerate(one.operands):
            share = min(needed[one.name], 1)
            if position == 0 and one.opcode in _SLICES:
                share *= one.size / max(operand.size, 1)
            if position or one.opcode not in _UPDATES:
                needed[operand.name] += share
    return _written(root) + sum(one.bytes * min(needed[one.name], 1) for one in inputs)


def _written(root: Instruction) -> float:
    if root.opcode in ("tuple", "bitcast"):
        return sum(map(_written, root.operands))
    if root.opcode in _UPDATES:
        return min(root.bytes, root.operands[-1 if root.opcode == "scatter" else 1].bytes)
    return root.bytes
