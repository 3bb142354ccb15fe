"""A user's own function as a metric."""

import dataclasses
import functools
import inspect
import math
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from ood_jax.analysis.metrics.metric import Metric, Predictions
from ood_jax.errors import InputError

_GROUP_ARGUMENTS = ("groups", "sensitive_features")
# With so many rows, and a hundred of each class in a block, a block alone stands for the whole.
_MANY_ROWS, _ROWS_OF_A_CLASS = 30_000, 100


@dataclasses.dataclass(frozen=True, kw_only=True)
class OwnMetric(Metric):
    """What `own_metric` gives. `reads` is None if the function does not say."""

    function: Callable[..., Any]
    reads: str | None
    group_argument: str | None

    BLOCKS: ClassVar[int] = 32  # Each costs a call.

    def by_cell(self, predictions: Predictions, cell: np.ndarray, cells: int) -> np.ndarray:
        return np.array([self._value(part) for part, _ in _parts(predictions, cell, cells)])

    def shifts(
        self, predictions: Predictions, cell: np.ndarray, cells: int, rows: np.ndarray
    ) -> np.ndarray:
        blocks = self.blocks_of(rows)
        return np.array([self._shifts(p, blocks[at]) for p, at in _parts(predictions, cell, cells)])

    def _shifts(self, predictions: Predictions, block: np.ndarray) -> np.ndarray:
        rarest = np.bincount(predictions.y, minlength=1).min() if predictions.classes else math.inf
        sizes = np.bincount(block, minlength=self.BLOCKS)  # Large clusters make them uneven.
        are_alike = len(block) >= _MANY_ROWS and sizes.max() < 2 * sizes.min()
        if are_alike and rarest >= _ROWS_OF_A_CLASS * self.BLOCKS:
            alone = self.by_cell(predictions, block, self.BLOCKS)
            if not np.isnan(alone).any():
                return (alone.mean() - alone) / (self.BLOCKS - 1)
        if math.isnan(whole := self._value(predictions)):
            return np.full(self.BLOCKS, np.nan)
        return (
            np.array([self._value(predictions.take(block != b)) for b in range(self.BLOCKS)])
            - whole
        )

    def _value(self, p: Predictions) -> float:
        if self.group_argument:
            p = p.take(p.groups >= 0)
        if not len(p.y):
            return math.nan
        if p.classes and self.reads is None:
            raise InputError(
                f"The metric {self.name} does not say what it reads. Call its second argument "
                "y_pred for the predicted classes, or y_prob for their probabilities."
            )
        given = p.answers
        if p.classes and self.reads == "probabilities":
            given = p.values[:, 1] if p.classes == 2 else p.values
        extra = {self.group_argument: p.groups} if self.group_argument else {}
        try:
            with warnings.catch_warnings(action="ignore"):
                # Copies, as the function may write to them.
                value = self.function(p.y.copy(), given.copy(), **extra)
        except Exception as error:  # The function is the user's, and may fail in any way.
            lacks_rows = len(np.unique(p.y)) < max(p.classes, 2)
            if isinstance(error, ZeroDivisionError) or (
                isinstance(error, ValueError) and lacks_rows
            ):
                return math.nan
            raise InputError(
                f"The metric {self.name} failed on {len(p.y):,} rows: "
                f"{type(error).__name__}: {error}"
            ) from error
        if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf":
            raise InputError(f"The metric {self.name} must give one number, not {value!r:.60}.")
        return float(value) if math.isfinite(value) else math.nan


def own_metric(
    function: Callable[..., Any],
    *,
    name: str | None = None,
    higher_is_better: bool | None = None,
    reads: str | None = None,
) -> Metric:
    """A metric from a function `(y_true, y_pred)` or `(y_true, y_prob)`, as scikit-learn has them.

    The function gets NumPy arrays of N rows, and gives a number, or NaN where it is undefined.
    Classes are numbered from 0. If it has an argument `groups` or `sensitive_features`, that gets
    the number of each row's group.

    Args:
        function: The function.
        name: What tables call it. By default, the function's name.
        higher_is_better: Its direction, without which it cannot select. By default, the function's
            attribute of that name, if it has one.
        reads: "predictions", for classes or targets [N]; or "probabilities", which are those of
            class 1 if there are two classes, [N], and otherwise [N, K]. By default, the name of the
            second argument says: `pred` or `hat` for the one, and `prob` or `score` for the other.

    >>> def recall(y_true, y_pred):
    ...     return (y_pred[y_true == 1] == 1).mean()
    >>> own_metric(recall, higher_is_better=True)([1, 1, 0], [[0.2, 0.8], [0.6, 0.4], [1.0, 0.0]])
    0.5
    """
    if not callable(function):
        raise InputError(f"A metric must be a function, not {function!r:.60}.")
    named = function.func if isinstance(function, functools.partial) else function
    name = getattr(named, "__name__", type(named).__name__) if name is None else name
    if not (isinstance(name, str) and name.isidentifier()):
        raise InputError(
            f"A metric cannot be called {name!r}. Define it with def, or give it a name of "
            "letters, digits and underscores with own_metric(function, name=...)."
        )
    if higher_is_better is None:
        higher_is_better = getattr(function, "higher_is_better", None)
    if not isinstance(higher_is_better, bool | None):
        raise InputError(f"higher_is_better must be True or False, not {higher_is_better!r}.")
    if reads not in (None, "predictions", "probabilities"):
        raise InputError(f"reads must be 'predictions' or 'probabilities', not {reads!r}.")
    try:
        arguments = list(inspect.signature(function).parameters)
    except ValueError:  # A compiled function may have no signature.
        arguments = []
    second = "".join(arguments[1:2]).casefold()
    if reads is None and re.search("prob|score", second):
        reads = "probabilities"
    elif reads is None and re.search("pred|hat", second):
        reads = "predictions"
    argument = next((one for one in _GROUP_ARGUMENTS if one in arguments[2:]), None)
    return OwnMetric(
        name,
        name,
        higher_is_better,
        task="classification" if reads == "probabilities" else None,
        compares_groups=argument is not None,
        function=function,
        reads=reads,
        group_argument=argument,
    )


def _parts(
    predictions: Predictions, cell: np.ndarray, cells: int
) -> Iterator[tuple[Predictions, np.ndarray]]:
    """Each cell's predictions, with their places."""
    ends = np.cumsum(np.bincount(cell, minlength=cells))
    for places in np.split(np.argsort(cell, kind="stable"), ends[:-1]):
        yield predictions.take(places), places
