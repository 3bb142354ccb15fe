"""Distributions that hyperparameters are drawn from."""

import dataclasses
import random
from collections.abc import Callable, Mapping

SearchSpace = Mapping[str, Callable[[random.Random], float]]


@dataclasses.dataclass(frozen=True)
class Uniform:
    """U(low, high)."""

    low: float
    high: float

    def __call__(self, generator: random.Random) -> float:
        return generator.uniform(self.low, self.high)


class LogUniform(Uniform):
    """10^U(low, high)."""

    def __call__(self, generator: random.Random) -> float:
        return 10 ** super().__call__(generator)


class OneMinusLogUniform(LogUniform):
    """1 - 10^U(low, high), for weights whose useful values crowd towards 1."""

    def __call__(self, generator: random.Random) -> float:
        return 1 - super().__call__(generator)
