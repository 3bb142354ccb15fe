"""The linear study's settings, and the cells of the table that they ask for."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple, Self

from ood_jax import algorithms
from ood_jax.data import LINEAR_PROBLEMS, LinearProblem, linear_problem
from ood_jax.errors import InputError, choose
from ood_jax.studies.shared.config import TunableConfig, listed, option, settle
from ood_jax.studies.shared.hyperparameters import (
    HYPERPARAMETERS_HELP,
    Variant,
    assigned,
    checked,
    field_types,
    variants_of,
)
from ood_jax.studies.shared.learners import learner_class, require_defaults
from ood_jax.studies.shared.variants import stored_variants
from ood_jax.sweep import Results
from ood_jax.sweep.trials import require_run_count

_IRM: dict[str, Any] = {"form": "scale_offset", "irm_weight": 0.9}
_IB: dict[str, Any] = {"on": "outputs", "ib_weight": 0.1}
ALGORITHMS: dict[str, Callable[..., algorithms.Learner]] = {
    "erm": algorithms.ERM,
    "irm_v1": partial(algorithms.IRMv1, **_IRM),
    "iga": partial(algorithms.IGA, iga_weight=1000.0),
    "and_mask": partial(algorithms.ANDMask, form="descent", tau=0.9),
    "sd": algorithms.SD,
    "clrg": algorithms.CLRG,
    "ib_erm": partial(algorithms.IBERM, **_IB),
    "ib_irm": partial(algorithms.IBIRM, **_IRM, **_IB),
    "whitened_erm": algorithms.WhitenedERM,
    "isr_mean": algorithms.ISRMean,
    "screened_erm": algorithms.ScreenedERM,
    "oracle": algorithms.ERM,  # On data whose spurious features are shuffled in training too.
}
"""The methods that `Config.algorithms` can name."""
SIZES = ("n_envs", "dim_inv", "dim_spu", "n_samples")
SELECTIONS = ("all_seeds", "per_seed")


class OwnAlgorithm(str):
    """The name of a user's algorithm. A workdir keeps the name alone, so a report runs no code."""

    kind: type[algorithms.Learner] | None = None


class Method(str):
    """A method's name in the study, with its algorithm and the fields that the user set."""

    variant: Variant
    fixed: dict[str, Any]

    @classmethod
    def of(cls, variant: Variant, fixed: dict[str, Any]) -> Self:
        method = cls(variant.name)
        method.variant, method.fixed = variant, fixed
        return method


def _algorithm(given: Any) -> str:
    if isinstance(given, OwnAlgorithm | Method):
        return given
    if isinstance(given, str) and ":" not in given:
        return choose(given, ALGORITHMS, "algorithm")
    kind = learner_class(given)
    name = OwnAlgorithm(kind.__name__)
    name.kind = kind
    if name in ALGORITHMS:
        raise InputError(f"A built-in algorithm is named {name} too. Rename yours.")
    if kind.fits_validation:
        raise InputError(f"{name} fits on validation rows, which only the domains study allows.")
    require_defaults(kind, _told(kind))
    return name


def _told(kind: Any) -> tuple[str, ...]:
    """The sizes of the problem that a method is given."""
    return ("dim_inv",) if isinstance(kind, type) and issubclass(kind, algorithms.ISRMean) else ()


def _algorithms(given: Iterable[Any]) -> list[str]:
    names = [_algorithm(item) for item in given]
    kinds: dict[str, Any] = {}
    for name in names:
        # A ranking takes IRMv1 and irm_v1 for one name.
        kind = getattr(name, "kind", None)
        if kinds.setdefault(name.casefold().replace("_", ""), kind) is not kind:
            raise InputError(f"Two different algorithms are named {name}. Rename one.")
    return names


def _maker(algorithm: str) -> Callable[..., algorithms.Learner]:
    return getattr(algorithm, "kind", None) or ALGORITHMS[algorithm]


def _checked(name: str, value: Any, kind: Any) -> Any:
    algorithm, _, field = name.rpartition(".")
    if callable(value):
        return value
    value = checked(name, value, kind, is_built_in=algorithm in ALGORITHMS)
    if algorithm in ("irm_v1", "ib_irm") and field == "irm_weight" and value > 1:
        raise InputError(
            f"{name} must be at most 1, not {value}, since this study weighs the risk by 1 less it."
        )
    return value


class Cell(NamedTuple):
    """A method on a problem of one size."""

    problem: str
    algorithm: str
    n_envs: int
    dim_inv: int
    dim_spu: int
    n_samples: int

    def generator(self, **options: bool) -> LinearProblem:
        sizes = {name: getattr(self, name) for name in SIZES}
        return linear_problem(self.problem, **sizes, **options)

    @property
    def family(self) -> str:
        """The algorithm, without the values that name a variant of it."""
        name = self.algorithm
        return name.variant.algorithm if isinstance(name, Method) else name

    @property
    def fixed(self) -> dict[str, Any]:
        """The fields that the user set: a value for all draws, or a distribution to search."""
        return getattr(self.algorithm, "fixed", {})

    def learner(self) -> algorithms.Learner:
        make = _maker(self.family)
        told = {name: getattr(self, name) for name in _told(make)}
        values = {name: value for name, value in self.fixed.items() if not callable(value)}
        return make(algorithms.LinearModel(), self.generator().loss, **told | values)

    def inapplicable(self) -> str | None:
        if isinstance(self.family, OwnAlgorithm) and self.family.kind is None:
            return None
        return self.learner().inapplicable(self.n_envs)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(TunableConfig):
    """The linear study's settings.

    The defaults are the published protocol. A size may be one number, or several to sweep.
    `hyperparameters` may be a dict, with a dict inside for one algorithm, and a distribution or a
    list for a value.
    """

    problems: tuple[str, ...] = option(LINEAR_PROBLEMS, f"Any of {', '.join(LINEAR_PROBLEMS)}.")
    algorithms: tuple[Any, ...] = option(
        tuple(ALGORITHMS), f"Any of {', '.join(ALGORITHMS)}, or FILE.py:CLASS."
    )
    hyperparameters: Any = option(None, HYPERPARAMETERS_HELP)
    n_envs: tuple[int, ...] = option((3,), "Environments. A list of sizes is swept.")
    dim_inv: tuple[int, ...] = option((5,), "Invariant features.")
    dim_spu: tuple[int, ...] = option((5,), "Spurious features; may be 0.")
    n_samples: tuple[int, ...] = option((10_000,), "Rows per environment and split.")
    effects_per_env: bool = option(False, "In example1, draw the spurious map per environment.")
    selection: str = option("all_seeds", "all_seeds (one draw for all, as published) or per_seed.")

    def __post_init__(self) -> None:
        super().__post_init__()
        lists = {
            name: listed(name, getattr(self, name)) for name in ("problems", "algorithms", *SIZES)
        }
        lists["problems"] = [choose(name, LINEAR_PROBLEMS, "problem") for name in lists["problems"]]
        lists["algorithms"] = _algorithms(lists["algorithms"])
        settle(self, **{name: tuple(dict.fromkeys(values)) for name, values in lists.items()})
        settle(self, selection=choose(self.selection, SELECTIONS, "selection"))
        if hasattr(self.hyperparameters, "to_dict"):
            settle(self, hyperparameters=self.hyperparameters.to_dict())
        axes = [self.methods, *(getattr(self, name) for name in ("problems", *SIZES))]
        settings = math.prod(map(len, axes)) * self.draws
        require_run_count(settings, self.seeds)
        reasons = [cell.inapplicable() for cell in self.cells]
        if all(reasons):
            raise InputError(
                f"Nothing to run: {self.algorithms[0]} does not apply, as {reasons[0]}."
            )

    @functools.cached_property
    def methods(self) -> list[Method]:
        """The algorithms, with one for each value of a listed hyperparameter."""
        if self.hyperparameters is None:
            return [
                name if isinstance(name, Method) else Method.of(Variant(name, {}), {})
                for name in self.algorithms
            ]
        makers: dict[str, Any] = {name: _maker(name) for name in self.algorithms}
        types = {name: field_types(getattr(make, "func", make)) for name, make in makers.items()}
        return [
            Method.of(*pair)
            for name, values in assigned(self.hyperparameters, types, ALGORITHMS).items()
            for pair in variants_of(name, values, types[name], _checked)
        ]

    @property
    def variants(self) -> dict[str, Variant]:
        """By name, the methods that stand for one value of a listed hyperparameter."""
        return {str(method): method.variant for method in self.methods if method.variant.values}

    @property
    def cells(self) -> list[Cell]:
        """Every combination of problem, algorithm and sizes."""
        sizes = (getattr(self, name) for name in SIZES)
        return [Cell(*cell) for cell in itertools.product(self.problems, self.methods, *sizes)]

    @property
    def swept(self) -> list[str]:
        """The sizes that have several values."""
        return [name for name in SIZES if len(getattr(self, name)) > 1]


def config_of(results: Results) -> Config:
    """The config that a sweep was launched with, as far as its report needs it. It runs no code."""
    stored = results.about["config"]
    variants = stored_variants(results.about.get("data", {}).get("methods", {})).values()
    methods = [
        Method.of(Variant(name if name in ALGORITHMS else OwnAlgorithm(name), values), {})
        for name, values in variants or [Variant(name, {}) for name in stored["algorithms"]]
    ]
    return Config(**stored | {"algorithms": methods, "hyperparameters": None})
