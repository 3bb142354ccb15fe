"""The trials of a config, and what the report needs to know of them. `models` builds a model."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import numpy as np

from ood_jax.algorithms import LogUniform
from ood_jax.algorithms.core.search import generator_of
from ood_jax.data.readers.images.pixels import to_base64
from ood_jax.errors import InputError
from ood_jax.studies.shared.kept import final_models
from ood_jax.studies.shared.loading import name_of
from ood_jax.studies.shared.study import Plan
from ood_jax.studies.vision.config import Config
from ood_jax.studies.vision.data import Task, load
from ood_jax.studies.vision.experiment import VisionExperiment, inputs
from ood_jax.studies.vision.trials import models
from ood_jax.sweep import Results, Trial
from ood_jax.sweep.experiment import key_shape
from ood_jax.sweep.trials import require_run_count

SEARCH_SPACE = {"learning_rate": LogUniform(-4, -2), "decoupled_weight_decay": LogUniform(-6, -1)}
_EVALUATIONS = 25
_SAMPLES = 6


class Sample(NamedTuple):
    """An image as a PNG in base 64, with one question and its answer in words."""

    png: str
    caption: str


class About(NamedTuple):
    """What a workdir keeps of the data and the models."""

    images: dict[str, list[int]]  # By variant: training, validation and test.
    parameters: dict[str, int]  # By model, as are the batch sizes.
    batch_sizes: dict[str, int]
    classes: int
    notes: Sequence[str]
    samples: dict[str, list[Sample]]  # By the title of their row.
    inputs: Sequence[Any] = ()  # The shapes of one image's batch, and of its questions or None.
    examples: int = 1  # How many of a batch's examples an image gives in an epoch.

    @classmethod
    def of(cls, results: Results) -> Self:
        """As the results have it."""
        about: Any = cls(**results.about["data"])
        samples = {title: [Sample(**one) for one in row] for title, row in about.samples.items()}
        return about._replace(samples=samples)


def plan(config: Config) -> Plan:
    """A trial for each variant, model and draw."""
    draws = config.draws + len(config.other_rates)
    require_run_count(len(config.variants) * len(config.models) * draws, config.seeds)
    names = [name_of(given, "own") for given in config.models]
    if len(set(names)) < len(names):
        raise InputError(f"Two models have the same name, among {', '.join(names)}.")
    task = load(config)
    shapes = task.variants
    if callable(first := task.variants[config.variants[0]]):  # All variants draw as many images.
        shapes = dict.fromkeys(shapes, jax.eval_shape(lambda key: first(key), key_shape()))
    images = {v: [len(own.train), len(own.validation), len(own.test)] for v, own in shapes.items()}
    batch = jax.eval_shape(lambda data: inputs(data, data.train[:1]), shapes[config.variants[0]])
    built = {
        name: models.build(config, given, batch, task.outputs)
        for name, given in zip(names, config.models, strict=True)
    }
    questions = shapes[config.variants[0]].answers.shape[1] if config.by_question else 1
    trials = [
        Trial(
            _experiment(config, name, model, images[variant][0] * questions, draw),
            source,
            {"task": config.task, "variant": variant, "model": name, "draw": draw},
        )
        for variant, source in task.variants.items()
        for name, model in built.items()
        for draw in range(draws)
    ]

    def about() -> About:
        parameters = {name: models.count_parameters(model, batch) for name, model in built.items()}
        batch_sizes = {name: config.setting("batch_size", name) for name in names}
        samples = _samples(task, config.variants[-1])
        sizes = [None if part is None else part.shape for part in batch]
        rest = task.outputs, task.notes, samples, sizes, questions
        return About(images, parameters, batch_sizes, *rest)

    return Plan(final_models(trials), about)


def _experiment(
    config: Config, name: str, model: nn.Module, examples: int, draw: int
) -> VisionExperiment:
    rates = {
        k: float(config.setting(k, name))
        for k in ("learning_rate", "decoupled_weight_decay", "weight_decay")
    }
    if draw >= config.draws:
        rates["learning_rate"] = float(config.other_rates[draw - config.draws])
    elif draw:
        generator = generator_of(draw)
        rates |= {k: distribution(generator) for k, distribution in SEARCH_SPACE.items()}
    batch_size = min(config.setting("batch_size", name), examples)
    per_epoch = examples // batch_size
    steps = config.steps or config.setting("epochs") * per_epoch
    whole_epochs = per_epoch * math.ceil(steps / per_epoch / _EVALUATIONS)
    return VisionExperiment(
        model,
        **rates,
        batch_size=batch_size,
        cosine=config.setting("cosine"),
        settling_batches=config.settling_batches,
        by_question=config.by_question,
        steps=steps,
        eval_every=whole_epochs if config.eval_every is None else config.eval_every,
    )


def _samples(task: Task, variant: str) -> dict[str, list[Sample]]:
    """The first training and test images."""
    source = task.variants[variant]
    if callable(source):
        few = source.replace(sizes=(_SAMPLES, 1, _SAMPLES))
        source = jax.tree.map(np.asarray, jax.jit(type(few).__call__)(few, jax.random.key(0)))

    def sample(place: int, row: int) -> Sample:
        asked = 7 * place % source.answers.shape[1]
        question = None if source.questions is None else source.questions[row, asked]
        image = source.images[row]
        png = to_base64(image[..., :3] if image.shape[-1] > 2 else image[..., 0], "png")
        return Sample(png, task.caption(question, source.answers[row, asked]))

    return {
        f"{part} ({variant})": [sample(*pair) for pair in enumerate(rows[:_SAMPLES])]
        for part, rows in (("training", source.train), ("test", source.test))
    }
