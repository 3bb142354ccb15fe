"""What a workdir keeps of the data and the plan, for the report."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np

from ood_jax.studies.domains.config.baselines import NO_SAMPLER
from ood_jax.studies.domains.data import small_groups
from ood_jax.studies.domains.trials.held_out import Test
from ood_jax.studies.shared.hyperparameters import Variant
from ood_jax.studies.shared.variants import stored_variants
from ood_jax.sweep import Results


@dataclasses.dataclass(frozen=True)
class About:
    """`about["data"]`. A field has a default if an older workdir may lack it."""

    environments: list[str]
    groups: list[str]
    is_regression: bool
    rows: int
    samplers: dict[str, str]
    tests: list[Test]
    notes: list[str]
    name: str = "data"
    official: str | None = None  # A benchmark's metric, when its own test rows are scored.
    # By algorithm and field, each draw's step. None if the sweep did not store them.
    schedules: dict[str, dict[str, list[float]]] | None = None
    # The floor, the rows of the environments under it, and those of each group of the others.
    min_rows: int = 0
    small_environments: dict[str, int] = dataclasses.field(default_factory=dict)
    group_rows: list[list[int]] | None = None
    overview: dict[str, Any] | None = None
    # By name, the methods that stand for one value of a listed hyperparameter.
    variants: dict[str, Variant] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, results: Results) -> Self:
        """The record that is stored with these results."""
        stored = results.about["data"]
        tests = [Test(**{**t, "held_out": tuple(t["held_out"])}) for t in stored["tests"]]
        variants = stored_variants(stored.get("variants", {}))
        return cls(**{**stored, "tests": tests, "variants": variants})

    @functools.cached_property
    def is_small(self) -> np.ndarray:
        """The groups that are too small to measure, [environments, groups]."""
        if self.group_rows is None:
            return np.zeros((len(self.environments), len(self.groups)), bool)
        return small_groups(np.array(self.group_rows), self.min_rows)

    @functools.cached_property
    def small_names(self) -> dict[tuple[str, str], int]:
        """The rows of each of those that has any, by its environment and its name."""
        return {
            (self.environments[env], self.groups[group]): rows
            for env, sizes in enumerate(self.group_rows or ())
            for group, rows in enumerate(sizes)
            if rows and self.is_small[env, group]
        }

    @property
    def baselines(self) -> list[str]:
        """The algorithms that are fitted once, on the host, and so have no steps."""
        return [name for name, sampler in self.samplers.items() if sampler == NO_SAMPLER]

    @property
    def unit(self) -> str:
        return "mse" if self.is_regression else "accuracy"

    @property
    def tested(self) -> dict[str, list[int]]:
        """The environments behind each column: one each, and then `all`."""
        envs = [env for test in self.tests for env in test.tested]
        return {**{self.environments[env]: [env] for env in envs}, "all": envs}
