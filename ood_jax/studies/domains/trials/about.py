"""What a workdir keeps of the data and the plan, for the report."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import numpy as np

from ood_jax.analysis import METRICS, Metric
from ood_jax.studies.domains.config import BLIND_RULES, OFFICIAL, RULES
from ood_jax.studies.domains.config.baselines import NO_SAMPLER
from ood_jax.studies.domains.data import small_groups
from ood_jax.studies.domains.trials.held_out import Test
from ood_jax.studies.shared.hyperparameters import Variant
from ood_jax.studies.shared.variants import stored_variants
from ood_jax.sweep import Results

SUMS = ("total", "rows")


class MetricFacts(NamedTuple):
    """The fields of a `Metric` that a report needs, which can be stored as its code cannot."""

    title: str
    higher_is_better: bool | None
    task: str | None
    is_share: bool
    compares_groups: bool

    @classmethod
    def of(cls, metric: Metric) -> Self:
        return cls._make(getattr(metric, name) for name in cls._fields)

    @property
    def spec(self) -> str:
        """The format of its figures."""
        return ".3f" if self.task == "classification" else ".4g"

    @property
    def direction(self) -> str:
        """For a caption, if it is known."""
        return {True: "Higher is better. ", False: "Lower is better. ", None: ""}[
            self.higher_is_better
        ]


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
    tuning: dict[str, Any] | None = None  # The fields of a `Tuning`, under `tuned_in`.
    # The metrics besides the main one, and the one of them that selects, if any does.
    metrics: dict[str, MetricFacts] = dataclasses.field(default_factory=dict)
    select_by: str | None = None
    baseline: str = "erm"
    layout: str | None = None  # A hash of each row's label, environment and given split.
    has_clusters: bool = False
    # If `groups` overlap, a record's name for each of `SUMS` by those groups. `SUMS` themselves are
    # then by the groups that training balances, which hold each row once.
    overlap: dict[str, str] | None = None
    balanced_groups: int | None = None  # How many those are.
    # By algorithm and rule, where it reads the labels of environments or groups.
    group_labels: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, results: Results) -> Self:
        """The record that is stored with these results."""
        stored = results.about["data"]
        tests = [Test(**{**t, "held_out": tuple(t["held_out"])}) for t in stored["tests"]]
        variants = stored_variants(stored.get("variants", {}))
        metrics = {name: MetricFacts(**facts) for name, facts in stored.get("metrics", {}).items()}
        return cls(**{**stored, "tests": tests, "metrics": metrics, "variants": variants})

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
    def cells(self) -> tuple[int, int]:
        """The last two axes of a record's `total`, `rows` and `training_rows`."""
        return len(self.environments), self.balanced_groups or len(self.groups)

    @property
    def baselines(self) -> list[str]:
        """The algorithms that are fitted once, on the host, and so have no steps."""
        return [name for name, sampler in self.samplers.items() if sampler == NO_SAMPLER]

    @property
    def has_networks(self) -> bool:
        """Whether any algorithm is trained step by step."""
        return len(self.baselines) < len(self.samplers)

    @property
    def unit(self) -> str:
        return "mse" if self.is_regression else "accuracy"

    @property
    def every_metric(self) -> dict[str, MetricFacts]:
        """The main metric, and then the others."""
        return {self.unit: MetricFacts.of(METRICS[self.unit]), **self.metrics}

    @property
    def leading(self) -> str:
        """The metric of the verdict: the one that selects, or else the first that was asked for."""
        return self.select_by or next(iter(self.metrics), self.unit)

    def rule_text(self, rule: str) -> str:
        """What the rule chooses, for a caption."""
        if self.select_by is None or rule in (OFFICIAL, *BLIND_RULES):
            return RULES[rule]
        return f"by {self.metrics[self.select_by].title}, {RULES[rule]}"

    @property
    def columns(self) -> list[str]:
        """The keys of `tested` that tables show. With one environment, `all` would repeat it."""
        return list(self.tested) if len(self.tested) > 2 else list(self.tested)[:-1]

    @property
    def tested(self) -> dict[str, list[int]]:
        """The environments behind each column: one each, and then `all`."""
        envs = [env for test in self.tests for env in test.tested]
        return {**{self.environments[env]: [env] for env in envs}, "all": envs}
