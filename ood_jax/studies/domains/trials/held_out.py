"""Which environments each run holds out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ood_jax.data import Dataset, Splitter
from ood_jax.data.clusters import ClusterSplitter
from ood_jax.data.floor import Floored, refuse_small
from ood_jax.data.splits import TEST, TRAIN, VALIDATION
from ood_jax.errors import InputError, choose
from ood_jax.studies.domains.config import BLIND_RULES, LEAVE_ONE_OUT, NO_TEST, OFFICIAL, Config
from ood_jax.studies.domains.data import tests_nothing

MAX_ENVS = 256
HeldOut = tuple[int, ...]


class Test(NamedTuple):
    """A reported run's environments: those held out, and those that train, test and validate."""

    held_out: HeldOut
    trained: Sequence[int]
    tested: Sequence[int]
    validated: Sequence[int]
    official_groups: Sequence[int] = ()  # Those of `data.Official`.


def also_held_out(test: HeldOut, env: int) -> HeldOut:
    """The held-out environments of the run that validates on `env`."""
    return tuple(sorted({*test, env}))


def runs_needed(rule: str, test: Test) -> list[HeldOut]:
    """The held-out environments of each run that the rule reads."""
    if rule != LEAVE_ONE_OUT:
        return [test.held_out]
    return [test.held_out, *(also_held_out(test.held_out, env) for env in test.trained)]


def splitter_of(config: Config, dataset: Dataset, held_out: HeldOut) -> Splitter:
    """The splitter of the runs that hold out these environments."""
    # A run that only selects must not score the marked rows that the table reports.
    hides_test = bool(held_out) and _tests_marked_rows(config, dataset)
    kind = Splitter if dataset.cluster is None else ClusterSplitter
    return kind.of(dataset, held_out, config.validation_fraction, hides_test)


def tests_of(config: Config, floored: Floored) -> tuple[list[Test], list[str]]:
    """The reported runs, and notes on validation rows whose part may surprise."""
    dataset, tests, notes = floored.dataset, [], []
    official_groups = dataset.official.groups if dataset.official else ()
    for held_out in _held_out(config, floored):
        splitter = splitter_of(config, dataset, held_out)
        sizes, validated = splitter.sizes(dataset), splitter.validation_envs.tolist()
        trained, tested = (np.flatnonzero(sizes[part]).tolist() for part in (TRAIN, TEST))
        tests.append(Test(held_out, trained, tested, validated, official_groups))
        with floored.explaining():
            _require_rows(config, dataset, tests[-1])
        if untrained := [env for env in validated if env not in trained]:
            notes.append(
                f"The validation rows of {_names(dataset, untrained)} select too, though none of "
                "its rows train."
            )
        if unseen := [
            e for e in tested if sizes[VALIDATION, e] and e not in (*validated, *held_out)
        ]:
            notes.append(
                f"The validation rows of {_names(dataset, unseen)} select nothing, as it is tested "
                "and never trained on."
            )
    if tests_nothing(config, ()) and tests[0].held_out:
        notes.append(
            f"The environment named {_names(dataset, tests[0].held_out)} is held out. To train on "
            "every environment with test_envs=none, give that one another name."
        )
    return tests, notes


def _tests_marked_rows(config: Config, dataset: Dataset) -> bool:
    return not config.test_envs and bool(np.any(dataset.split == TEST))


def _held_out(config: Config, floored: Floored) -> list[HeldOut]:
    """The environments that each reported run holds out. Without any, marked rows test, if any."""
    names, small = floored.dataset.env_names, floored.small
    if len(names) > MAX_ENVS:
        raise InputError(f"The data has {len(names):,} environments, and the limit is {MAX_ENVS}.")
    if any(name.casefold() == "all" for name in names):
        raise InputError("No environment may be named 'all', which is the mean's name. Rename it.")
    if tests_nothing(config, [*names, *small]):
        return [()]
    is_taken = NO_TEST in map(str.casefold, [*names, *small])
    choices = [*names, *small, "all", *([] if is_taken else [NO_TEST])]
    chosen = [choose(env, choices, "test environment") for env in config.test_envs]
    if NO_TEST in chosen and not is_taken:
        raise InputError("test_envs=none holds out nothing, so it cannot go with other names.")
    refuse_small(chosen, small, config.min_rows)
    if _tests_marked_rows(config, floored.dataset):
        return [()]
    if len(names) < 2:
        with floored.explaining():
            raise InputError(
                f"The data has one environment ({names[0]}), so none can be held out. Name the "
                "environments with env, or mark test rows with split and leave test_envs unset. "
                "With test_envs=none, models are trained and not tested."
            )
    if not chosen or "all" in chosen:
        return [(env,) for env in range(len(names))]
    envs = sorted({names.index(name) for name in chosen})
    return [(env,) for env in envs] if config.in_turn else [tuple(envs)]


def _require_rows(config: Config, dataset: Dataset, test: Test) -> None:
    without = f" without {_names(dataset, test.held_out)}" if test.held_out else ""
    if not test.trained:
        raise InputError(f"No row is left to train on{without}.")
    if untested := [env for env in test.held_out if env not in test.tested]:
        raise InputError(f"{_names(dataset, untested)} has validation rows only, and no test.")
    if "oracle" in config.selection and not test.tested:
        raise InputError("The oracle rule reads test rows, and with test_envs=none there are none.")
    if OFFICIAL in config.selection and not dataset.official:
        raise InputError(f"The {OFFICIAL} rule is for a WILDS set, which has its own metric.")
    if dataset.class_names is None and (blind := {*BLIND_RULES} & set(config.selection)):
        raise InputError(f"The {min(blind)} rule needs classes, and this is a regression.")
    validating = {"training_domain", "worst_group", OFFICIAL, *BLIND_RULES}
    if config.draws > 1:
        validating.add("last_step")
    if not test.validated and (needy := validating & set(config.selection)):
        raise InputError(
            f"The {min(needy)} rule needs validation rows, and there are none{without}. Raise "
            "validation_fraction, or use last_step with one draw."
        )
    if LEAVE_ONE_OUT in config.selection and len(test.trained) < 2:
        raise InputError(
            f"The {LEAVE_ONE_OUT} rule needs two training environments, and there is one{without}."
        )


def _names(dataset: Dataset, envs: Sequence[int]) -> str:
    return ", ".join(dataset.env_names[env] for env in envs)
