"""The model that the estimators fit: a linear probe, mixed with boosted trees where those help."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ood_jax.analysis.shifts.rows import as_units, folds_of
from ood_jax.analysis.trees import Trees, threads_for

MOST_COLUMNS_FOR_TREES = 200
# The least variance that a frozen feature is scaled by, as a share of the mean variance. A feature
# that hardly ever fires in training would otherwise swamp the others on new rows.
VARIANCE_FLOOR = 0.01
_MOST_CLASSES_FOR_TREES = 20
_FEWEST_ROWS_TO_TUNE = 100
_MOST_PROBED_ROWS = 20_000
# The prior variance of a probe's output. The first that is worse than the one before ends the list.
_SPREADS, _USUAL_SPREAD = (0.1, 1, 10, 100, 1000, 10_000), 5
_TREE_SHARES = (0, 0.25, 0.5, 0.75, 1)
_TREES = {"max_iter": 300, "max_bins": 63, "max_leaf_nodes": 15, "learning_rate": 0.15}
# More rows would keep the trees growing for longer, so that time would grow faster than the rows.
_MANY_ROWS, _LONGER_STEPS = 100_000, {"max_iter": 100, "learning_rate": 0.3}
_RAREST_CATEGORY, _FEWEST_ROWS_OF_A_CATEGORY = 0.01, 20
_MOST_DEVIATIONS = 10
_ABSENT = -30.0  # The logit of a class that training lacked, below the largest.
_VALUES_AT_ONCE = 2**22
_OWN_ARRAYS = "weights", "bias", "is_present", "tree_share"


def floored(variance: np.ndarray) -> np.ndarray:
    """The variances [D] by which a probe scales one stage's frozen features."""
    return variance.clip(VARIANCE_FLOOR * variance.mean())


class Design(NamedTuple):
    """Makes a probe's F inputs: standardised quantities, and a 0 or 1 for each common category.

    Attributes:
        columns: The column of x that each input reads, [F].
        codes: Its category, or -1 for a quantity, [F].
        offset: What is subtracted from it, [F].
        factor: What it is then multiplied by, [F].
    """

    columns: np.ndarray
    codes: np.ndarray
    offset: np.ndarray
    factor: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, categories: Sequence[int] | None) -> Self:
        """From the rows x[N, D]."""
        inputs = []
        for column, count in enumerate(categories or [0] * x.shape[1]):
            sizes = (
                np.bincount(_codes(x[:, column], count + 1), minlength=count)[:count]
                if count
                else 0
            )
            common = np.flatnonzero(sizes >= _RAREST_CATEGORY * len(x)).tolist()
            inputs += [(column, code) for code in (common if count else [-1])]
        columns, codes = np.array(inputs or [(0, 0)], np.int32).T
        values = np.where(codes < 0, x[:, columns], x[:, columns] == codes)
        counts = np.maximum(np.count_nonzero(~np.isnan(values), axis=0), 1)
        mean = np.nansum(values, axis=0, dtype=float) / counts
        variance = np.nansum(np.square(values - mean), axis=0) / counts
        is_frozen = x.shape[1] > MOST_COLUMNS_FOR_TREES and not any(categories or ())
        is_constant = variance <= np.square(1e-7 * mean)
        variance = np.where(codes < 0, floored(variance) if is_frozen else variance, 0.25)
        factor = np.where(is_constant, np.inf, variance) ** -0.5
        return cls(columns, codes, mean.astype(np.float32), factor.astype(np.float32))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Float32 [N, F]. A missing quantity counts as the mean."""
        values = np.array(x[:, self.columns], np.float32)
        np.equal(values, self.codes, out=values, where=self.codes >= 0)
        values -= self.offset
        values *= self.factor
        return np.nan_to_num(values, copy=False).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)


class Boosted(NamedTuple):
    """Trees to which a category is its mean label. That is quicker than splits on sets.

    Attributes:
        columns: Those of x that hold categories, [L].
        values: What each of their categories stands for, [L, most + 1].
        estimator: The trees as scikit-learn has them, which is quicker. It is not stored.
    """

    columns: np.ndarray
    values: np.ndarray
    trees: Trees
    estimator: Any = None

    def scores(self, x: np.ndarray) -> np.ndarray:
        """[N, K]."""
        x = _ordered(x, self.columns, self.values)
        return self.trees.scores_by(self.estimator, x) if self.estimator else self.trees.scores(x)


@dataclasses.dataclass(frozen=True)
class Predictor:
    """Its K scores are design(x) @ weights + bias + tree_share * boosted.scores(x).

    Two classes have one score, which is the log-odds of the second.

    Attributes:
        design: Turns rows into the probe's F features.
        weights: The probe's weights, [F, K].
        bias: The probe's offsets, [K].
        tree_share: The factor of the trees' scores.
        boosted: The trees, if any take part.
        is_present: Whether training had each class, [C]. Empty for regression.
    """

    design: Design
    weights: np.ndarray
    bias: np.ndarray
    is_present: np.ndarray
    tree_share: float = 0.0
    boosted: Boosted | None = None

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The classes' probabilities [N, C], or a regression's predictions [N], for x[N, D]."""
        from scipy import special

        scores = self.scores(x)
        if not len(self.is_present):
            return scores[:, 0]
        own = _logits(scores)[:, : self.is_present.sum()]
        logits = np.tile(own.max(axis=1, keepdims=True) + _ABSENT, len(self.is_present))
        logits[:, self.is_present] = own
        return special.softmax(logits, axis=1)

    def scores(self, x: np.ndarray) -> np.ndarray:
        """[N, K]."""
        blocks = np.array_split(x, len(x) * len(self.weights) // _VALUES_AT_ONCE + 1)
        with threads_for(x):
            scores = np.vstack([self.design(block) @ self.weights for block in blocks]) + self.bias
            return scores + self.tree_share * self.boosted.scores(x) if self.boosted else scores

    def rescaled(self, slope: float, offset: float) -> Self:
        """The predictor whose scores are slope * scores + offset."""
        parts = slope * self.weights, slope * self.bias + offset, slope * self.tree_share
        return dataclasses.replace(self, weights=parts[0], bias=parts[1], tree_share=parts[2])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """All that `from_arrays` needs."""
        parts = {name: getattr(self, name) for name in _OWN_ARRAYS} | self.design._asdict()
        if self.boosted:
            parts |= {f"trees/{name}": one for name, one in self.boosted.trees._asdict().items()}
            parts |= {
                "ordered/columns": self.boosted.columns,
                "ordered/values": self.boosted.values,
            }
        return {name: np.array(value, order="C") for name, value in parts.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], prefix: str = "") -> Self:
        """The inverse of `to_arrays`, whose names may have a prefix."""

        def read(part: str, names: Sequence[str]) -> list[Any]:
            return [arrays[prefix + part + name] for name in names]

        fitted = cls(Design._make(read("", Design._fields)), *read("", _OWN_ARRAYS))
        if f"{prefix}trees/roots" not in arrays:
            return fitted
        columns, values = read("ordered/", ("columns", "values"))
        trees = Trees._make(read("trees/", Trees._fields))
        return dataclasses.replace(fitted, boosted=Boosted(columns, values, trees))


def fit_predictor(
    x: np.ndarray,
    y: np.ndarray,
    classes: int = 0,
    *,
    categories: Sequence[int] | None = None,
    units: np.ndarray | None = None,
    seed: Any = 0,
) -> Predictor:
    """A logistic or ridge regression, mixed with boosted trees if there are up to 200 columns.

    A fifth of the rows chooses the penalty, the number of trees and the trees' share, by the log
    loss or the squared error. Under 100 rows get the linear model alone, with a fixed penalty.

    Args:
        x: [N, D], with NaN for a missing value.
        y: Positions among the classes, or targets, [N].
        classes: How many there are, or 0 for regression.
        categories: As in `Dataset`.
        units: The rows that belong together share a number, [N].
        seed: Anything that `np.random.default_rng` takes.

    >>> x = np.linspace(-1, 1, 50)[:, None]
    >>> fit_predictor(x, (x[:, 0] > 0).astype(int), 2)(np.array([[-1.0], [1.0]])).round().tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    rng, units = np.random.default_rng(seed), as_units(units, len(x))
    is_present = np.isin(np.arange(classes), y)
    y = np.searchsorted(np.flatnonzero(is_present), y) if classes else np.asarray(y, float)
    probed = np.sort(rng.permutation(len(x))[:_MOST_PROBED_ROWS])
    # A class's first row must train, or the models would have too few scores.
    firsts = np.unique(y, return_index=True)[1] if classes else np.zeros(1, int)
    probed, design = np.union1d(probed, firsts), Design.fit(x[probed], categories)
    if np.ptp(y) == 0:
        return Predictor(design, np.zeros((len(design.codes), 1)), y[:1] * 1.0, is_present)
    checks = folds_of(units, y if classes else 0 * y, 5, rng) == 0
    checks &= ~np.isin(units, units[firsts]) & (len(x) >= _FEWEST_ROWS_TO_TUNE)
    rows = _Rows(x, y, bool(classes))
    with threads_for(x):
        probe = _probe(design, rows.take(probed), checks[probed], is_present)
        is_plain = x.shape[1] > MOST_COLUMNS_FOR_TREES or classes > _MOST_CLASSES_FOR_TREES
        if is_plain or not checks.any():
            return probe(True)
        checked = rows.take(checks)
        boosted = _boosted(rows.take(~checks), checked, categories, rng)
        linear, own = probe(False).scores(checked.x), boosted.scores(checked.x)
        share = min(_TREE_SHARES, key=lambda s: checked.loss((1 - s) * linear + s * own))
        mixed = probe(share < 1).rescaled(1 - share, 0)
    return dataclasses.replace(mixed, tree_share=share, boosted=boosted) if share else mixed


class _Rows(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    has_classes: bool

    def take(self, rows: np.ndarray) -> "_Rows":
        return _Rows(self.x[rows], self.y[rows], self.has_classes)

    def loss(self, scores: np.ndarray) -> float:
        from scipy import special

        if not self.has_classes:
            return float(np.square(scores[:, 0] - self.y).mean())
        chances = special.log_softmax(_logits(scores), axis=1)
        return -float(chances[np.arange(len(self.y)), self.y].mean())


def _probe(
    design: Design, rows: _Rows, checks: np.ndarray, is_present: np.ndarray
) -> Callable[[bool], Predictor]:
    """Chooses the penalty. It gives the probe of all rows for True, or of the unchecked ones."""
    from sklearn import exceptions, linear_model

    rows = rows._replace(x=design(rows.x))
    logistic = linear_model.LogisticRegression(max_iter=100, tol=1e-3, warm_start=True)

    def fit(own: _Rows, spread: float) -> Predictor:
        variance = spread / len(design.codes)
        model = (
            logistic.set_params(C=variance)
            if rows.has_classes
            else linear_model.Ridge(1 / variance)
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", exceptions.ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes|.*ll-conditioned")
            # From 1.10 on, scikit-learn says so in each of the hundreds of fits.
            warnings.filterwarnings("ignore", "'C' was deprecated", FutureWarning)
            model.fit(own.x, own.y)
        weights, bias = np.atleast_2d(model.coef_).T, np.atleast_1d(model.intercept_)
        return Predictor(design, weights.astype(float), bias.astype(float), is_present)

    best: Any = np.inf, _USUAL_SPREAD, None
    training, checked = rows.take(~checks), rows.take(checks)
    for spread in _SPREADS if checks.any() else ():
        probe = fit(training, spread)
        if not (loss := checked.loss(checked.x @ probe.weights + probe.bias)) < best[0]:
            break
        best = loss, spread, probe
    return functools.cache(lambda whole: best[2] if best[2] and not whole else fit(rows, best[1]))


def _boosted(
    rows: _Rows, checked: _Rows, categories: Sequence[int] | None, rng: np.random.Generator
) -> Boosted:
    from sklearn import ensemble

    columns = np.flatnonzero(categories or ())
    values = np.full((len(columns), max(categories or [0]) + 1), np.nan, np.float32)
    for own, codes in zip(values, _codes(rows.x[:, columns], values.shape[1]).T, strict=True):
        counts, totals = np.bincount(codes, None, len(own)), np.bincount(codes, rows.y, len(own))
        # Rare categories count as missing, or their order would give their rows' labels away.
        np.divide(totals, counts, out=own, where=counts >= _FEWEST_ROWS_OF_A_CATEGORY)
    kinds = ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier
    seed = int(rng.integers(2**31))
    settings = _TREES | (_LONGER_STEPS if len(rows.y) > _MANY_ROWS else {})
    estimator = kinds[rows.has_classes](**settings, early_stopping=True, random_state=seed)
    x, validation = (_ordered(own.x, columns, values) for own in (rows, checked))
    x[:, 0] = x[:, 0] if (~np.isnan(x)).any() else 0  # scikit-learn needs one column with a value.
    trees = Trees.fit(estimator, x, rows.y, (0,) * x.shape[1], (validation, checked.y))
    return Boosted(columns, values, trees, estimator)


def _codes(x: np.ndarray, count: int) -> np.ndarray:
    """The last place is for a value that is no category."""
    return np.where((x >= 0) & (x < count), x, count - 1).astype(int)


def _ordered(x: np.ndarray, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    x = np.array(x, np.result_type(x, np.float32))
    x[:, columns] = values[np.arange(len(columns)), _codes(x[:, columns], values.shape[1])]
    return x


def _logits(scores: np.ndarray) -> np.ndarray:
    return np.c_[np.zeros(len(scores)), scores] if scores.shape[1] == 1 else scores
