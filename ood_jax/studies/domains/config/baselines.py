"""The algorithms that are no networks: a constant, boosted trees, and a user's estimator."""

import ast
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

from ood_jax import algorithms as alg
from ood_jax.algorithms.core.search import SearchSpace, generator_of
from ood_jax.errors import InputError
from ood_jax.studies.shared.hyperparameters import Variant, variants_of
from ood_jax.studies.shared.loading import users_code
from ood_jax.studies.shared.values import convert

CONSTANT, BOOSTED_TREES = "constant", "boosted_trees"
BASELINES = (CONSTANT, BOOSTED_TREES)
"""The baselines that `Config.algorithms` can name."""
# A baseline's sampler in labels and tables, as it is fitted to all training rows at once.
NO_SAMPLER = "none"

# Every draw keeps the default of 100 iterations, so none costs much more than the first.
_TREES_SPACE: SearchSpace = {
    "learning_rate": alg.LogUniform(-1.5, -0.5),
    "max_leaf_nodes": alg.Floor(alg.LogUniform(2, 6, base=2)),
    "min_samples_leaf": alg.Floor(alg.LogUniform(0.7, 2)),
    "l2_regularization": alg.LogUniform(-3, 1),
    "max_features": alg.Uniform(0.3, 1),
}
# Listed here so that a config is checked without importing scikit-learn.
_TREES_FIELDS = (
    *_TREES_SPACE,
    *("max_iter", "max_depth", "max_bins", "class_weight", "random_state"),
    *("early_stopping", "validation_fraction", "n_iter_no_change", "tol"),
)
_WORDS = {"none": None, "true": True, "false": False}
_WIDTHS = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Baseline:
    """A row of the table that is fitted on the host.

    Attributes:
        variant: The algorithm, and its value of each hyperparameter that has a list.
        estimator: The user's scikit-learn estimator, or None for a built-in baseline.
        fixed: The parameters that the user set: a value for all draws, or a distribution to search.
        is_named: Whether it was asked for by its own name. If not, it runs on tables only.
    """

    variant: Variant
    estimator: Any = None
    fixed: dict[str, Any] = dataclasses.field(default_factory=dict)
    is_named: bool = dataclasses.field(default=True, compare=False)

    @property
    def name(self) -> str:
        """What the table calls it."""
        return self.variant.name

    @property
    def is_own(self) -> bool:
        """Whether it is a user's estimator."""
        return self.estimator is not None

    @property
    def is_trees(self) -> bool:
        return self.variant.algorithm == BOOSTED_TREES

    @property
    def types(self) -> dict[str, Any]:
        """The parameters that a config may set. Those that hold several values have a type."""
        if self.is_own:
            return {name: _type_of(value) for name, value in self.estimator.get_params().items()}
        return dict.fromkeys(_TREES_FIELDS if self.is_trees else (), Any)

    def variants(self, given: Mapping[str, Any]) -> list[Self]:
        """The baseline with what `hyperparameters` gives it: one for each value of a list."""
        found = variants_of(self.name, given, self.types, _parsed)
        return [dataclasses.replace(self, variant=one, fixed=fixed) for one, fixed in found]

    def draws(self, count: int) -> list[dict[str, Any]]:
        """The parameters that each draw sets. With nothing to search, there is one draw."""
        searched = {name: value for name, value in self.fixed.items() if _is_distribution(value)}
        values = {name: value for name, value in self.fixed.items() if name not in searched}
        space = {**(_TREES_SPACE if self.is_trees else {}), **searched}
        draws = [values]
        for index in range(1, count if space.keys() - values.keys() else 1):
            # Fixed values are drawn and then overruled, so that fixing one changes no other.
            generator = generator_of(index)
            draws.append({name: draw(generator) for name, draw in space.items()} | values)
        return draws


def is_estimator(value: Any) -> bool:
    """Whether it is a scikit-learn estimator, or the class of one."""
    return hasattr(value, "fit") and hasattr(value, "get_params")


def is_named_estimator(value: Any) -> bool:
    """Whether it is a pair of a name and an estimator."""
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    return is_pair and isinstance(value[0], str) and is_estimator(value[1])


def own_baseline(name: str, given: Any, taken: Sequence[str]) -> Baseline:
    """The baseline of a user's estimator, or of its class with the default parameters."""
    if name.casefold() in taken or not name or "." in name:
        raise InputError(f"An estimator cannot be called {name!r}. Rename it.")
    with users_code(f"{name} cannot be made without arguments, so name an instance of it"):
        return Baseline(Variant(name, {}), given() if isinstance(given, type) else given)


def _type_of(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return Any
    return _WIDTHS if value and all(type(item) is int for item in value) else Sequence


def _is_distribution(value: Any) -> bool:
    # A Gaussian process's kernel can be called too.
    return callable(value) and not hasattr(value, "get_params")


def _parsed(name: str, value: Any, kind: Any) -> Any:
    """Text as the number or the truth value that it spells. The estimator checks it later."""
    if not isinstance(value, str):
        return value
    if kind == _WIDTHS:
        return convert(name, value, kind)
    try:
        return _WORDS[value.casefold()] if value.casefold() in _WORDS else ast.literal_eval(value)
    except (SyntaxError, ValueError):
        return value
