"""From a config to each variant's data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ood_jax import data
from ood_jax.data.tasks import clevr, mnist
from ood_jax.data.tasks.synbols.record import TARGETS
from ood_jax.errors import InputError
from ood_jax.studies.shared.sources import read_labelled_images
from ood_jax.studies.vision.config import STRICT, Config, digit_counts


class Task(NamedTuple):
    """Each variant's `ImageTask` or generator of one, and how to caption a question and answer."""

    variants: dict[str, Any]
    outputs: int
    caption: Callable[[Any, Any], str]
    notes: tuple[str, ...] = ()


def load(config: Config) -> Task:
    """Reads or draws what all seeds share."""
    if config.task == "synbols":
        return _synbols(config)
    shape: dict[str, Any] = {
        "sizes": tuple(map(config.setting, ("images", "validation_images", "test_images"))),
        "image_size": config.setting("image_size"),
    }
    if config.task == "multi_mnist":
        return _multi_mnist(config, shape)
    if config.task == "sort_of_clevr":
        scenes = {name: data.SortOfClevr(int(name), **shape) for name in config.variants}
        return Task(scenes, len(clevr.SORT_OF_ANSWERS), _spoken(data.SortOfClevr))
    pairs = {
        name: data.NotSoClevr(
            clevr.OBJECTS.index(name.removesuffix(STRICT)), name.endswith(STRICT), **shape
        )
        for name in config.variants
    }
    return Task(pairs, len(clevr.NOT_SO_ANSWERS), _spoken(data.NotSoClevr))


def _spoken(generator: Any) -> Callable[[Any, Any], str]:
    return lambda question, answer: " ".join(generator.in_words(question, answer))


def _multi_mnist(config: Config, shape: dict[str, Any]) -> Task:
    source, notes = config.data, []
    if source is None and config.made_up_digits:
        source = data.segment_digits()
        notes.append("The digits are made up, and are not MNIST. Set data for real ones.")
    if source is None or isinstance(source, str):
        source = read_labelled_images(source or "mnist", mnist.DIGIT_SIZE)
    if not isinstance(source, data.Dataset):
        raise InputError(f"data must be a path, a TFDS name or a Dataset, not {source!r:.60}.")
    base, names = data.MultiMnist.of(source, **shape), np.array(source.class_names)
    if base.apart:
        notes.append("The images' backgrounds are not black, so no two objects overlap.")
    variants = {name: base.trained_on(digit_counts(name)) for name in config.variants}
    return Task(
        variants,
        base.classes,
        lambda _, present: ", ".join(names[present]),
        (*source.notes, *notes),
    )


def _synbols(config: Config) -> Task:
    source, count = config.data, config.setting("images")
    if source is None:
        source = data.draw_synbols(
            count,
            config.kind,
            fonts=config.fonts,
            seed=config.data_seed,
            image_size=config.setting("image_size"),
            splits=config.variants,
            progress=True,
        )
    elif isinstance(source, str):
        source = data.read_synbols(source, config.kind)
    if not isinstance(source, data.Synbols):
        raise InputError(f"data must be an HDF5 file's path or a Synbols, not {source!r:.60}.")
    if config.image_size not in (None, side := source.images.shape[1]):
        raise InputError(f"image_size is {config.image_size}, and the data's is {side}.")
    if source.target != TARGETS[config.kind]:
        raise InputError(f"kind is {config.kind}, and the data's target is the {source.target}.")
    count, notes = config.images or len(source), source.notes
    if count != len(source):
        used = min(count, len(source))
        notes += (f"images is {count:,}, so the first {used:,} of {len(source):,} are used.",)
    shared: Any = source.images[:count], None, source.labels[:count, None]
    variants = {}
    for name in config.variants:
        split = data.split_synbols(source, name, config.data_seed)[:count]
        parts = [np.flatnonzero(split == part).astype(np.int32) for part in range(3)]
        if not all(map(len, parts)):
            raise InputError(f"{count:,} images are too few for the {name} split.")
        variants[name] = data.ImageTask._make((*shared, *parts, {}, {}))
    names = source.class_names
    return Task(variants, len(names), lambda _, answer: names[answer], notes)
