"""The fields that studies' configs share, and what declares and checks a field."""

import dataclasses
import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ood_jax.errors import InputError, choose, require_count


def option(default: Any, description: str) -> Any:
    """A config field, with its line in `--help`."""
    return dataclasses.field(default=default, metadata={"help": description})


def precision_option() -> Any:
    """The `precision` field of a study that trains networks."""
    return option("float32", "float32 on every platform, or bfloat16 for mixed precision.")


def devices_per_run_option() -> Any:
    """The `devices_per_run` field of a study that can split a run's batch."""
    return option(1, "The devices that share each run's batch. It changes no result.")


def listed(name: str, value: Any, minimum: int = 1) -> list[Any]:
    """A field that holds one value or several, as a list."""
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if len(values) < minimum:
        raise InputError(f"{name} needs at least one value.")
    return values


def distinct_names(config: Any, *fields: str) -> dict[str, Any]:
    """By field, its names as a tuple of text, without repeats."""
    return {
        name: tuple(dict.fromkeys(map(str, listed(name, getattr(config, name), minimum=0))))
        for name in fields
    }


def settle(config: Any, **values: Any) -> None:
    """For a frozen config's `__post_init__`: gives fields the form in which they are read."""
    for name, value in values.items():
        object.__setattr__(config, name, value)


def settle_lists(config: Any) -> None:
    """Makes a tuple of each field whose default is one. It may be empty only if its default is."""
    for field in dataclasses.fields(config):
        if isinstance(field.default, tuple):
            given, minimum = getattr(config, field.name), min(len(field.default), 1)
            values = listed(field.name, () if given is None else given, minimum)
            settle(config, **{field.name: tuple(values)})


def settle_choices(config: Any, choices: Mapping[str, Collection[str]]) -> None:
    """Holds each field to its choices, and drops a list's repeats. A default of None passes."""
    for name, known in choices.items():
        given, default = getattr(config, name), getattr(type(config), name)
        if isinstance(default, tuple):
            chosen = (choose(one, known, name.removesuffix("s")) for one in given)
            settle(config, **{name: tuple(dict.fromkeys(chosen))})
        elif given is not None or default is not None:
            settle(config, **{name: choose(given, known, name)})


def choose_or_own(given: Any, choices: Collection[str], what: str) -> Any:
    """As `choose`, but a user's own object, or its FILE.py:NAME, passes as it is."""
    is_built_in = isinstance(given, str) and ":" not in given
    return choose(given, choices, what) if is_built_in else given


def require_counts(config: Any, ranges: Mapping[str, tuple[int, int | None]]) -> None:
    """Holds each field's whole numbers to a least and a most. A default of None passes."""
    for name, (least, most) in ranges.items():
        given, default = getattr(config, name), getattr(type(config), name)
        if given is None and default is None:
            continue
        for value in given if isinstance(default, tuple) else [given]:
            require_count(name, value, least, most)


def evaluation_interval(eval_every: int, steps: int) -> int:
    """An interval as long as the run evaluates at its end alone, so it takes the id of 0."""
    return eval_every if eval_every < steps else 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepConfig:
    """The fields that `Study.run` reads, which every study that trains has."""

    seeds: int = option(50, "How many seeds, counting from 0.")
    chunk_size: int | None = option(None, "The most runs to train at once; by default, what fits.")
    memory_gb: float | None = option(None, "The budget per accelerator, or for the host on CPU.")
    checkpoint_seconds: float = option(60.0, "The least time between checkpoints of a long run.")

    def __post_init__(self) -> None:
        require_count("seeds", self.seeds)


@dataclasses.dataclass(frozen=True, kw_only=True)
class StudyConfig(SweepConfig):
    """The fields of a study that searches hyperparameters, and trains for a number of steps."""

    draws: int = option(20, "Hyperparameter draws; the first is the defaults.")
    steps: int = option(10_000, "Updates per run.")
    eval_every: int = option(10_000, "Steps between evaluations; 0 for the last step only.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("draws", self.draws)
        require_count("steps", self.steps)
        require_count("eval_every", self.eval_every, minimum=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TunableConfig(StudyConfig):
    """The fields of a study that can take its hyperparameters from an earlier launch."""

    tuned_in: str | None = option(
        None, "A workdir whose winning hyperparameters are the only draw."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.tuned_in, str | os.PathLike | None):
            raise InputError(f"tuned_in must be a workdir's path, not {self.tuned_in!r:.80}.")
        if self.tuned_in:
            settle(self, tuned_in=os.fspath(self.tuned_in), draws=1)
