"""What a metric reads, and what it can be asked."""

import abc
import dataclasses
import functools
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike


@dataclasses.dataclass(frozen=True)
class Predictions:
    """What a model said of N rows.

    Attributes:
        y: Each row's class from 0, or its target, [N].
        values: The probabilities of K classes, [N, K]; or the predicted targets, [N].
        groups: Each row's group from 0, or -1 for a row that is in none, [N].
    """

    y: np.ndarray
    values: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, y: ArrayLike, values: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """From any arrays. A model that overflows must not look undefined, and so escape blame.

        So a row with a NaN gives no class any probability, and a target that is not finite is
        float32's largest.
        """
        y, values = np.asarray(y), np.asarray(values, float)
        groups = np.zeros(y.shape, int) if groups is None else np.asarray(groups, int)
        if y.ndim != 1 or values.ndim > 2 or not values.shape[:1] == y.shape == groups.shape:
            raise ValueError(
                f"Expected y[N], values[N] or [N, K], and groups[N], not {y.shape}, "
                f"{values.shape} and {groups.shape}."
            )
        is_finite = np.isfinite(values)
        if values.ndim == 1:
            return cls(y.astype(float), np.where(is_finite, values, np.finfo("f4").max), groups)
        if len(y) and (y.min() < 0 or y.max() >= values.shape[1]):
            raise ValueError(f"Expected classes from 0 to {values.shape[1] - 1}.")
        if not is_finite.all():
            values = np.where(is_finite.all(axis=1, keepdims=True), values, 0)
        return cls(y.astype(int), values, groups)

    def take(self, rows: np.ndarray) -> Self:
        """Those of some rows."""
        return type(self)(self.y[rows], self.values[rows], self.groups[rows])

    @property
    def classes(self) -> int:
        """K, or 0 for regression."""
        return self.values.shape[1] if self.values.ndim == 2 else 0

    @functools.cached_property
    def answers(self) -> np.ndarray:
        """The most probable class, or the predicted target, [N]."""
        return self.values.argmax(axis=1) if self.classes else self.values

    @functools.cached_property
    def confidence(self) -> np.ndarray:
        """The probability of the most probable class, [N]."""
        return self.values[np.arange(len(self.y)), self.answers]

    @functools.cached_property
    def is_right(self) -> np.ndarray:
        """Whether that class is the row's, [N]."""
        return (self.answers == self.y) & (self.confidence > 0)

    @functools.cached_property
    def rankings(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """By class, the rows from the most probable to the least, and the score that orders them.

        Two classes need only one. Probabilities near 1 round to ties, so there the score rises as
        the other classes' probabilities fall.
        """
        rankings = {}
        for k in [1] if self.classes == 2 else np.unique(self.y).tolist():
            score = self.values[:, k].copy()
            is_sure = score > 1 - 1e-9
            with np.errstate(divide="ignore"):
                score[is_sure] -= np.log(np.delete(self.values[is_sure], k, axis=1).sum(axis=1))
            rankings[k] = np.argsort(-score), score
        return rankings


@dataclasses.dataclass(frozen=True)
class Metric(abc.ABC):
    """A measure of predictions.

    Attributes:
        name: Its name in a config and in the CSV files.
        title: Its name in a sentence.
        higher_is_better: Its direction, or None if that is not known.
        task: "classification" or "regression", or None if it may suit both.
        is_share: Whether it lies between 0 and 1.
        compares_groups: Whether it reads the groups, and so has no value within one.
    """

    name: str
    title: str
    higher_is_better: bool | None
    task: str | None = None
    is_share: bool = False
    compares_groups: bool = False

    BLOCKS: ClassVar[int] = 256

    def __call__(self, y: ArrayLike, values: ArrayLike, groups: ArrayLike | None = None) -> float:
        """Its value on some rows, or NaN if it is undefined. The arguments are `Predictions`'."""
        predictions = Predictions.of(y, values, groups)
        if self.task and (self.task == "classification") != bool(predictions.classes):
            shape = "probabilities [N, K]" if self.task == "classification" else "targets [N]"
            raise ValueError(f"{self.name} needs {shape}, not {predictions.values.shape}.")
        return float(self.by_cell(predictions, np.zeros(len(predictions.y), int), 1)[0])

    @abc.abstractmethod
    def by_cell(self, predictions: Predictions, cell: np.ndarray, cells: int) -> np.ndarray:
        """Its value on each of so many cells, [cells], given each row's cell[N]."""

    @abc.abstractmethod
    def shifts(
        self, predictions: Predictions, cell: np.ndarray, cells: int, rows: np.ndarray
    ) -> np.ndarray:
        """How far each cell's value moves when a block of rows is left out, [cells, BLOCKS].

        These are a jackknife's terms, so their squares sum to the value's variance over test sets.
        A row's block follows from its number in the data, rows[N], and so is the same for every
        method and seed. Rows that are not independent are given one number, and so leave together.
        """

    def blocks_of(self, rows: np.ndarray) -> np.ndarray:
        """The block of each of these row numbers, by SplitMix64's hash, as a file may be sorted."""
        mixed = (np.asarray(rows).astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
        return (mixed >> np.uint64(40)).astype(int) % self.BLOCKS
