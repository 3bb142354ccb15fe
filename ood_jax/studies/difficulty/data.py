"""A config's images, and the tasks that they make: training environments and rows to score."""

import dataclasses
from typing import NamedTuple

import numpy as np

from ood_jax import data
from ood_jax.data.floor import refuse_small, without_small
from ood_jax.data.splits import TEST, TRAIN, VALIDATION
from ood_jax.errors import InputError, choose
from ood_jax.studies.difficulty.config import Config
from ood_jax.studies.shared.sources import Columns, read_source, source_name

MAX_ENVS = 64


class Task(NamedTuple):
    """Its training environments' positions [E], and the `parts` and `sizes` of `Environments`."""

    name: str
    envs: np.ndarray
    parts: np.ndarray
    sizes: np.ndarray


class Tasks(NamedTuple):
    """The rows that some task uses, with image files still on disk; and the small environments."""

    name: str
    dataset: data.Dataset
    tasks: list[Task]
    small: dict[str, int]


def load(config: Config) -> Tasks:
    """One task if the data marks validation or test rows, else one per held-out environment."""
    whole = _read(config)
    marked = None if config.test_envs else VALIDATION if np.any(whole.split == VALIDATION) else TEST
    floored = without_small(whole, config.min_rows, scored=marked)
    dataset, small = floored.dataset, floored.small
    if len(dataset.env_names) > MAX_ENVS:
        raise InputError(
            f"The data has {len(dataset.env_names):,} environments, and the limit is {MAX_ENVS}."
        )
    name = source_name(config.data, dataset)
    if config.max_images is not None:
        dataset = _thinned(dataset, config.max_images, config.data_seed)
    split = np.zeros_like(dataset.env) if dataset.split is None else dataset.split
    if split.any() and not config.test_envs:
        part, word = (VALIDATION, "validation") if VALIDATION in split else (TEST, "test")
        scored, note = {name: split == part}, f"Probes are scored on the {word} split."
    else:
        names = dataset.env_names
        known = [*names, *small, "all"]
        chosen = [choose(env, known, "test environment") for env in config.test_envs]
        refuse_small(chosen, small, config.min_rows)
        held_out = [env for env in names if env in chosen or "all" in chosen or not chosen]
        scored = {env: dataset.env == names.index(env) for env in held_out}
        note = "A task is named after its held-out environment, on which its probes are scored."
    with floored.explaining():
        tasks = [_task(dataset, t, (split == TRAIN) & ~rows, rows) for t, rows in scored.items()]
    used = np.flatnonzero(np.any([task.parts <= len(task.envs) for task in tasks], axis=0))
    dataset = dataset if len(used) == len(split) else dataset.take(used)
    tasks = [task._replace(parts=task.parts[used]) for task in tasks]
    return Tasks(name, _noting(dataset, note), tasks, small)


def _read(config: Config) -> data.Dataset:
    if config.data is None and not config.made_up_digits:
        wanted = f"the WILDS folder of {config.expects}" if config.expects else "your images"
        raise InputError(
            f"Set data to {wanted}, as in --config.data=FOLDER. It may hold DOMAIN/CLASS/image, "
            "or a WILDS set."
        )
    source = config.data
    if source is None:
        source = _noting(
            data.tinted_digits(config.data_seed), "The images are made up. Set data for real ones."
        )
    dataset = read_source(
        source,
        Columns.of(config)._replace(text_alone=bool(config.text_column)),
        image_size=config.side,
        task="classification",
        lazy=True,
        takes_text=True,
    )
    if dataset.class_names is None:
        raise InputError(f"Probes need classes, and the data is {dataset}.")
    found = dataset.official.name if dataset.official else "no WILDS set"
    if config.expects and config.expects.casefold() != found:
        raise InputError(
            f"These settings are for {config.expects}, and the data is {found}. Use its own "
            "config, or set expects to none."
        )
    if config.metric == "official" and not dataset.official:
        raise InputError("Only a WILDS set has an official metric. Set metric to accuracy.")
    if config.metric == "official" and dataset.memberships is not None:
        raise InputError(
            f"The official metric of {found} is over groups that overlap, which only the domains "
            "study measures. Set metric to accuracy."
        )
    return dataset


def _noting(dataset: data.Dataset, note: str) -> data.Dataset:
    return dataclasses.replace(dataset, notes=(*dataset.notes, note))


def _thinned(dataset: data.Dataset, most: int, seed: int) -> data.Dataset:
    kinds = 3 * dataset.env + (0 if dataset.split is None else dataset.split)
    shuffled = np.random.default_rng(seed).permutation(len(kinds))
    kept = np.concatenate([shuffled[kinds[shuffled] == kind][:most] for kind in np.unique(kinds)])
    if len(kept) == len(kinds):
        return dataset
    note = f"max_images keeps {len(kept):,} of {len(kinds):,} images, at random."
    return _noting(dataset.take(np.sort(kept)), note)


def _task(dataset: data.Dataset, name: str, is_training: np.ndarray, is_scored: np.ndarray) -> Task:
    envs = np.unique(dataset.env[is_training])
    if len(envs) < 2:
        raise InputError(
            f"Difficulty compares training environments, and the task {name} has {len(envs)}. It "
            "needs two besides the held-out rows, and four for the ratio to say anything."
        )
    unused = np.where(is_scored, len(envs), len(envs) + 1)
    parts = np.where(is_training, np.searchsorted(envs, dataset.env), unused)
    sizes = np.bincount(parts[is_training | is_scored], minlength=len(envs) + 1)
    return Task(name, envs, parts.astype(np.int32), sizes)
