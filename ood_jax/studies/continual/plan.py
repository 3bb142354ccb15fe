"""The trials of a config, and what the report needs to know of them."""

import itertools
import math
from typing import Any

import numpy as np

from ood_jax import algorithms, nets, ops
from ood_jax.data import Labelled, Streamer
from ood_jax.errors import InputError
from ood_jax.ops.firing import reaches_all, require_stimuli
from ood_jax.studies.common import Plan, kept_plan
from ood_jax.studies.continual import sources
from ood_jax.studies.continual.config import SWEPT, Config
from ood_jax.studies.continual.experiment import ContinualExperiment
from ood_jax.sweep import SharedData, Trial
from ood_jax.sweep.plan import require_run_count

_USUAL_TASKS, _MAX_LDA_INPUTS = 5, 30_000

Settings = list[tuple[dict[str, float], Any]]  # Each with its neuron.


def trials(config: Config) -> list[Trial]:
    """One for each learner, value of the swept fields, and setting of a neuron."""
    return kept_plan(config, _plan).trials


def describe(config: Config) -> dict[str, Any]:
    """The sizes of the data, the swept fields, and the data's notes."""
    return kept_plan(config, _plan).about


def _plan(config: Config) -> Plan:
    counts = (len(getattr(config, name)) or 1 for name in (*SWEPT, "learners"))
    require_run_count(math.prod(counts) * (config.neurons or 1), config.seeds)
    kinds = {name: _kind(name) for name in config.learners if name.startswith("gls")}
    neurons = {kind: _neurons(config, kind) for kind in kinds.values()}
    data, notes = sources.load(config)
    _check(config, data, neurons)
    domains = int(data.env.max()) + 1
    usual = domains if config.scenario == "domain" and domains > 1 else _USUAL_TASKS
    made = []
    for tasks, samples in itertools.product(config.tasks or [usual], config.samples_per_task):
        streamer = Streamer.of(
            data,
            tasks,
            samples,
            scenario=config.scenario,
            shuffled=config.order == "shuffled",
            shuffle_tasks=config.shuffle_tasks,
            permute=config.permute,
        )
        source = SharedData(data, streamer)
        for epochs, name in itertools.product(config.epochs, config.learners):
            labels = {
                "learner": name,
                "tasks": tasks,
                "samples_per_task": samples,
                "epochs": epochs,
            }
            for setting, neuron in neurons[kinds[name]] if name in kinds else [({}, None)]:
                experiment = _experiment(config, name, neuron, streamer, epochs)
                made.append(Trial(experiment, source, labels | setting))
    about = {
        "rows": [len(data.train), len(data.validation), len(data.test)],
        "classes": int(data.y.max()) + 1,
        "commonest": float(np.bincount(data.y[data.test]).max() / len(data.test)),
        "swept": [name for name in SWEPT if len(getattr(config, name)) > 1],
        "notes": notes,
    }
    return Plan(made, about)


def _kind(learner: str) -> str:
    return "tent" if learner == "gls_tent" else "binary"


def _neurons(config: Config, kind: str) -> Settings:
    """Made together, so that they have one shape and compile once."""
    axes = {"q": config.q, "b": config.b, "epsilon": config.epsilon}
    settings = [dict(zip(axes, one, strict=True)) for one in itertools.product(*axes.values())]
    columns: Any = {name: [setting[name] for setting in settings] for name in axes}
    stacked = ops.gls_neuron(**columns, kind=kind, steps=config.orbit_steps)
    return [(s, ops.Neuron(*(part[at] for part in stacked))) for at, s in enumerate(settings)]


def _check(config: Config, data: Labelled, neurons: dict[str, Settings]) -> None:
    if data.x.ndim != 4 and (config.augment != "none" or "gls_block" in config.learners):
        raise InputError(
            f"augment and gls_block need images, and a row has shape {data.x.shape[1:]}."
        )
    if "gls_block" in config.learners and config.block > min(data.x.shape[1:3]):
        raise InputError(f"block is {config.block}, and the images are {data.x.shape[1:3]}.")
    if "slda" in config.learners and (inputs := data.x[0].size) > _MAX_LDA_INPUTS:
        raise InputError(
            f"slda holds a covariance of all {inputs:,} inputs, and its limit is "
            f"{_MAX_LDA_INPUTS:,}. Lower image_size, or leave it out of learners."
        )
    stimuli = None
    for kind, settings in neurons.items():
        for setting, neuron in settings:
            if reaches_all(neuron):
                continue
            stimuli = np.unique(data.x) if stimuli is None else stimuli
            try:
                require_stimuli(neuron, stimuli)
            except InputError as error:
                given = ", ".join(f"{name} = {value}" for name, value in setting.items())
                raise InputError(f"With skew-{kind} and {given}: {error}") from None


def _experiment(
    config: Config, name: str, neuron: Any, streamer: Streamer, epochs: int
) -> ContinualExperiment:
    classes, augment = streamer.outputs, config.augment if epochs > 1 else "none"
    if name not in ("cnn", "replay") and augment == "none":
        epochs = 1  # The same samples again would change nothing.
    learner: algorithms.StreamLearner
    if name.startswith("gls"):
        block = config.block * (name == "gls_block")
        learner = algorithms.GLS(classes, neuron, config.features, block, epochs=epochs)
    elif name in ("nearest_mean", "threshold"):
        threshold = 0.5 if name == "threshold" else None
        learner = algorithms.NearestMean(classes, epochs=epochs, threshold=threshold)
    elif name in ("slda", "random_features"):
        features = config.random_features * (name == "random_features")
        learner = algorithms.StreamingLDA(classes, config.shrinkage, features)
    else:
        rate, buffer = float(config.learning_rate), config.buffer * (name == "replay")
        learner = algorithms.FineTuning(classes, nets.StreamCNN(classes), rate, buffer)
    return ContinualExperiment(
        learner, config.batch_size, epochs, augment, steps=streamer.tasks, eval_every=1
    )
