"""The trials of a config, and what the report needs to know of them."""

import dataclasses
import math
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from ood_jax.algorithms import LogUniform
from ood_jax.algorithms.core.search import generator_of
from ood_jax.data import ImageTask
from ood_jax.data.readers.images.pixels import to_base64
from ood_jax.errors import InputError
from ood_jax.studies.shared.study import Plan
from ood_jax.studies.vision.config import Config
from ood_jax.studies.vision.data import Task, load
from ood_jax.studies.vision.experiment import VisionExperiment, inputs
from ood_jax.studies.vision.trials import models
from ood_jax.sweep import Trial
from ood_jax.sweep.experiment import key_shape
from ood_jax.sweep.trials import require_run_count

SEARCH_SPACE = {"learning_rate": LogUniform(-4, -2), "decoupled_weight_decay": LogUniform(-6, -1)}
_EVALUATIONS = 25
_SAMPLES = 6


@dataclasses.dataclass(frozen=True)
class _Plan:
    task: Task
    shapes: dict[str, ImageTask]
    inputs: models.Inputs
    models: dict[str, nn.Module]


def plan(config: Config) -> Plan:
    """A trial for each variant, model and draw."""
    require_run_count(len(config.variants) * len(config.models) * config.draws, config.seeds)
    made = _plan(config)
    return Plan(_trials(config, made), lambda: _describe(config, made))


def _trials(config: Config, plan: _Plan) -> list[Trial]:
    return [
        Trial(
            _experiment(config, name, model, len(plan.shapes[variant].train), draw),
            source,
            {"task": config.task, "variant": variant, "model": name, "draw": draw},
        )
        for variant, source in plan.task.variants.items()
        for name, model in plan.models.items()
        for draw in range(config.draws)
    ]


def _describe(config: Config, plan: _Plan) -> dict[str, Any]:
    """The sizes of the data and the models, the data's notes, and sample images."""
    return {
        "images": {
            variant: [len(task.train), len(task.validation), len(task.test)]
            for variant, task in plan.shapes.items()
        },
        "parameters": {
            name: models.count_parameters(model, plan.inputs) for name, model in plan.models.items()
        },
        "batch_sizes": {name: config.setting("batch_size", name) for name in plan.models},
        "classes": plan.task.outputs,
        "notes": plan.task.notes,
        "samples": _samples(plan.task, config.variants[-1]),
    }


def _plan(config: Config) -> _Plan:
    names = [models.name_of(given) for given in config.models]
    if len(set(names)) < len(names):
        raise InputError(f"Two models have the same name, among {', '.join(names)}.")
    task = load(config)
    shapes = dict(task.variants)
    if callable(first := task.variants[config.variants[0]]):
        shapes = dict.fromkeys(shapes, jax.eval_shape(lambda key: first(key), key_shape()))
    batch = jax.eval_shape(lambda data: inputs(data, data.train[:1]), shapes[config.variants[0]])
    built = (models.build(config, given, batch, task.outputs) for given in config.models)
    return _Plan(task, shapes, batch, dict(zip(names, built, strict=True)))


def _experiment(
    config: Config, name: str, model: nn.Module, images: int, draw: int
) -> VisionExperiment:
    rates = {
        k: float(config.setting(k, name))
        for k in ("learning_rate", "decoupled_weight_decay", "weight_decay")
    }
    if draw:
        generator = generator_of(draw)
        rates |= {k: distribution(generator) for k, distribution in SEARCH_SPACE.items()}
    batch_size = min(config.setting("batch_size", name), images)
    per_epoch = images // batch_size
    steps = config.steps or config.setting("epochs") * per_epoch
    whole_epochs = per_epoch * math.ceil(steps / per_epoch / _EVALUATIONS)
    return VisionExperiment(
        model,
        **rates,
        batch_size=batch_size,
        cosine=config.setting("cosine"),
        settling_batches=config.settling_batches,
        steps=steps,
        eval_every=whole_epochs if config.eval_every is None else config.eval_every,
    )


def _samples(task: Task, variant: str) -> dict[str, list[dict[str, str]]]:
    """Training and test images as PNGs in base 64, each with one question and its answer."""
    source = task.variants[variant]
    if callable(source):
        few = source.replace(sizes=(_SAMPLES, 1, _SAMPLES))
        source = jax.tree.map(np.asarray, jax.jit(type(few).__call__)(few, jax.random.key(0)))

    def sample(place: int, row: int) -> dict[str, str]:
        asked = 7 * place % source.answers.shape[1]
        question = None if source.questions is None else source.questions[row, asked]
        image = source.images[row]
        png = to_base64(image[..., :3] if image.shape[-1] > 2 else image[..., 0], "png")
        caption = task.caption(question, source.answers[row, asked])
        return {"png": png, "caption": caption}

    return {
        f"{part} ({variant})": [sample(*pair) for pair in enumerate(rows[:_SAMPLES])]
        for part, rows in (("training", source.train), ("test", source.test))
    }
