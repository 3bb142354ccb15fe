"""Distributions that hyperparameters are drawn from."""

import dataclasses
import math
import random
from collections.abc import Callable, Mapping

SearchSpace = Mapping[str, Callable[[random.Random], float]]


def generator_of(draw: int) -> random.Random:
    """The source of a draw's values. Its seed reproduces the linear unit tests' search."""
    return random.Random(1000 + draw)


@dataclasses.dataclass(frozen=True)
class Uniform:
    """U(low, high)."""

    low: float
    high: float

    def __call__(self, generator: random.Random) -> float:
        return generator.uniform(self.low, self.high)


@dataclasses.dataclass(frozen=True)
class LogUniform(Uniform):
    """base^U(low, high)."""

    base: float = 10

    def __call__(self, generator: random.Random) -> float:
        return self.base ** super().__call__(generator)


class OneMinusLogUniform(LogUniform):
    """1 - base^U(low, high), for weights whose useful values crowd towards 1."""

    def __call__(self, generator: random.Random) -> float:
        return 1 - super().__call__(generator)


@dataclasses.dataclass(frozen=True)
class Floor:
    """Another distribution, rounded down to whole numbers."""

    inner: Callable[[random.Random], float]

    def __call__(self, generator: random.Random) -> int:
        return math.floor(self.inner(generator))


@dataclasses.dataclass(frozen=True)
class Choice:
    """One of the values, each as likely."""

    values: tuple[float, ...]

    def __call__(self, generator: random.Random) -> float:
        return self.values[int(generator.random() * len(self.values))]
