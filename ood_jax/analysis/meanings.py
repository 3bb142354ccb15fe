"""Which of an object's attributes are quantities, and how far apart two meanings are."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ood_jax.errors import InputError

Distance = str | Callable[[np.ndarray, np.ndarray], float]

# What each name stands for. All but gower are SciPy's.
DISTANCES = {
    "hamming": "the number of attributes that differ",
    "euclidean": "the Euclidean distance",
    "seuclidean": "the Euclidean distance, with each attribute divided by its standard deviation",
    "cityblock": "the sum of the absolute differences",
    "cosine": "one minus the cosine of the angle",
    "gower": "1 for each category that differs, plus each quantity's difference over its range",
}
MAX_PLAIN_CATEGORIES = 20


class Attributes(NamedTuple):
    """A attributes of N objects.

    Attributes:
        codes: Each value's place among those of its attribute, [N, A].
        numbers: The values as float64 [N, A], with NaN for an attribute that is text.
        quantities: Whether each attribute is a quantity rather than a category, bool [A].
    """

    codes: np.ndarray
    numbers: np.ndarray
    quantities: np.ndarray

    def distance(self, asked: Distance | None = None) -> Distance:
        """The one that suits them, or the one asked for if it can be taken of them."""
        if asked is None:
            if self.quantities.all():
                return "euclidean"
            return "gower" if self.quantities.any() else "hamming"
        if asked not in ("hamming", "gower") and np.isnan(self.numbers).any():
            raise InputError(
                f"The distance {getattr(asked, '__name__', asked)} needs numbers, and some "
                "attributes are not. Use hamming or gower."
            )
        return asked


def read_attributes(meanings: ArrayLike, quantities: ArrayLike | None = None) -> Attributes:
    """Of meanings[N, A] or [N]. It warns where it has to guess which are `quantities`."""
    table = np.asarray(meanings)
    codes, numbers = zip(*map(_read_column, table.reshape(len(table), -1).T), strict=True)
    if quantities is None:
        quantities = [*map(is_quantity, numbers)]
        doubtful = [
            f"attribute {at} as {'a quantity' if quantities[at] else 'categories'}"
            for at, own in enumerate(numbers)
            if codes[at].max() >= MAX_PLAIN_CATEGORIES and (own % 1 == 0).all()
        ]
        if doubtful:
            warnings.warn(
                "Many different whole numbers may be categories or a quantity. Counting from 0, "
                f"this took {', '.join(doubtful)}.",
                stacklevel=3,
            )
    flags = np.asarray(quantities)
    if flags.dtype != bool or flags.shape not in ((), (len(codes),)):
        raise InputError(
            f"quantities must be True or False, once or for each of the {len(codes)} attributes."
        )
    found = Attributes(np.stack(codes, 1), np.stack(numbers, 1), np.broadcast_to(flags, len(codes)))
    if np.isnan(found.numbers[:, found.quantities]).any():
        raise InputError("An attribute that is text cannot be a quantity.")
    return found


def is_quantity(numbers: np.ndarray) -> bool:
    """Whether one attribute's values [N] measure something. NaN stands for text, which does not.

    Fractions do. So do more than 20 different whole numbers, unless they look like codes: they
    count up from 0 with no gap, and occur twice each on average.
    """
    if np.isnan(numbers).any():
        return False
    if (numbers % 1).any():
        return True
    values = np.unique(numbers)
    are_codes = np.array_equal(values, np.arange(len(values))) and len(numbers) >= 2 * len(values)
    return len(values) > MAX_PLAIN_CATEGORIES and not are_codes


def pair_distances(attributes: Attributes, distance: Distance) -> np.ndarray:
    """Between all unordered pairs of objects, in the order of SciPy's `pdist`."""
    from scipy.spatial.distance import pdist

    codes, numbers, quantities = attributes
    varies = codes.any(axis=0)  # A constant attribute has no spread to be divided by.
    if distance == "seuclidean" and varies.any():
        return pdist(numbers[:, varies], "seuclidean")
    if distance != "gower":
        return pdist(numbers, distance)
    measured, named = numbers[:, quantities & varies], codes[:, ~quantities]
    total = pdist(measured / np.ptp(measured, axis=0), "cityblock")
    return total + np.rint(pdist(named, "hamming") * named.shape[1]) if named.size else total


def _read_column(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    try:
        numbers = column.astype(float)  # Beside text, NumPy holds numbers as text too.
    except (TypeError, ValueError):
        numbers = np.full(len(column), np.nan)
        is_missing = column.dtype == object and any(v is None or v != v for v in column.tolist())
    else:
        is_missing = not np.isfinite(numbers).all()
    if is_missing:
        raise InputError("The meanings or labels hold NaN or an infinite value.")
    values = column.astype(str) if column.dtype == object else column
    return np.unique(values, return_inverse=True)[1], numbers
