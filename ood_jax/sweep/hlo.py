"""Reads the text of a compiled program, which lists the kernels that XLA has chosen."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_HEADER = re.compile(r"(ENTRY )?%(\S+) .*\{$")
_LINE = re.compile(r"\s+(ROOT )?%(\S+) = (.*?[\]})]) ([a-z][\w-]*)\((.*?)\)(?:, (.*))?$")
_ARRAY = re.compile(r"(\w+)\[([\d,]*)\]")
_NAME = re.compile(r"%([\w.-]+)")


class Shape(NamedTuple):
    """An array's type, such as "f32" or "bf16", and its sizes."""

    dtype: str
    sizes: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.sizes)

    @property
    def bytes(self) -> float:
        bits = re.search(r"\d+", self.dtype)
        return self.size * (int(bits[0]) / 8 if bits else 1)


class Instruction(NamedTuple):
    """One operation. `shapes` are those of its results, and `attributes` the rest of its line."""

    name: str
    opcode: str
    shapes: list[Shape]
    operands: list["Instruction"]
    attributes: str
    called: list["Computation"]  # For a loop, its condition and then its body.

    def __repr__(self) -> str:
        return f"{self.name} = {self.opcode}, {self.attributes}"

    @property
    def size(self) -> int:
        return sum(shape.size for shape in self.shapes)

    @property
    def bytes(self) -> float:
        return sum(shape.bytes for shape in self.shapes)

    @property
    def target(self) -> str:
        """The library's function, if it calls one."""
        return self.find(r'custom_call_target="(.*?)"')

    @property
    def scope(self) -> str:
        """The transformations and named scopes around the code that it comes from."""
        return self.find(r'op_name="(.*?)"')

    def find(self, pattern: str) -> str:
        """The pattern's group in the attributes, or an empty text."""
        match = re.search(pattern, self.attributes)
        return match[1] if match else ""


class Computation(NamedTuple):
    """Instructions, each after its operands, and the one that gives the result."""

    instructions: list[Instruction]
    root: Instruction

    def walk(self) -> Iterator[Instruction]:
        """Its instructions, and those of all that it calls."""
        for instruction in self.instructions:
            yield instruction
            for inner in instruction.called:
                yield from inner.walk()


def parse(text: str) -> Computation:
    """The entry of the program whose `as_text()` this is."""
    computations: dict[str, Computation] = {}
    own: dict[str, Instruction] = {}
    for line in text.splitlines():
        if header := _HEADER.match(line):
            is_entry, title, own = bool(header[1]), header[2], {}
        elif match := _LINE.match(line):
            is_root, name, results, opcode, operands, attributes = match.groups("")
            own[name] = Instruction(
                name,
                opcode,
                [_shape(*array) for array in _ARRAY.findall(results)],
                [own[operand] for operand in _NAME.findall(operands)],
                attributes,
                [computations[n] for n in _NAME.findall(attributes) if n in computations],
            )
            if is_root:
                root = own[name]
        elif line == "}" and own:
            computations[title] = Computation([*own.values()], root)
            if is_entry:
                return computations[title]
    raise ValueError("The text has no entry computation.")


def _shape(dtype: str, sizes: str) -> Shape:
    return Shape(dtype, tuple(map(int, filter(None, sizes.split(",")))))
