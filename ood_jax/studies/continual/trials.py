"""The trials of a config, and what the report needs to know of them."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ood_jax import algorithms, nets, ops
from ood_jax.algorithms.continual.controls import PlainMean, StandardisedMean
from ood_jax.data import Labelled, Streamer
from ood_jax.errors import InputError
from ood_jax.nets.mixed import with_precision
from ood_jax.ops.firing import reaches_all, require_stimuli
from ood_jax.studies.continual.config import CONTROLS, SWEPT, Config
from ood_jax.studies.continual.data import load
from ood_jax.studies.continual.experiment import ContinualExperiment
from ood_jax.studies.shared.study import Plan
from ood_jax.sweep import Results, SharedData, Trial
from ood_jax.sweep.trials import require_run_count

_USUAL_TASKS, _THESIS_SAMPLES, _MAX_LDA_INPUTS = 5, 96, 30_000
_KINDS = {"gls": "binary", "gls_block": "binary", "gls_tent": "tent"}  # Of each one's neuron.
# The side of a threshold that is a feature. The thesis's neuron marks grey levels 0 to 4 alike.
_PLAIN = {"nearest_mean": (0.0, 0.0), "threshold": (1.0, 0.5), "background": (-1.0, 4.5 / 255)}

Settings = list[tuple[dict[str, float], Any]]  # Each with its neuron.


class Dealt(NamedTuple):
    """`what` the tasks share out, "classes" or "domains", with the name and rows of each."""

    what: str
    names: list[str]
    training_rows: list[int]
    test_rows: list[int]


class About(NamedTuple):
    """What a workdir keeps of the data. Older ones lack the fields that have defaults."""

    rows: list[int]  # Training, validation and test.
    classes: int
    swept: list[str]  # The fields that have several values.
    notes: list[str]
    commonest: float | None = None  # The largest class's share of the test rows.
    added_controls: Sequence[str] | None = None
    dealt: Dealt | None = None  # None if the tasks are permutations.
    overview: Any = None

    @classmethod
    def of(cls, results: Results) -> Self:
        """As the results have it."""
        about: Any = cls(**results.about["data"])
        return about._replace(dealt=Dealt(**about.dealt) if about.dealt else None)


def plan(config: Config) -> Plan:
    """A trial for each learner, value of the swept fields, and setting of a neuron."""
    added = _added_controls(config)
    learners = (*config.learners, *added)
    counts = (len(getattr(config, name)) or 1 for name in SWEPT)
    require_run_count(math.prod(counts) * len(learners) * (config.neurons or 1), config.seeds)
    kinds = dict.fromkeys(_KINDS[name] for name in config.learners if name in _KINDS)
    neurons = {kind: _neurons(config, kind) for kind in kinds}
    data, names, notes, overview = load(config)
    _check(config, data, neurons)
    is_mnist = config.data is None and not config.made_up_digits
    sizes = config.samples_per_task or [_THESIS_SAMPLES if is_mnist else 0]
    made = []
    for tasks, samples in itertools.product(config.tasks or [_usual_tasks(config, data)], sizes):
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
        for epochs, augment, name in itertools.product(config.epochs, config.augment, learners):
            values = tasks, samples, epochs, augment
            labels = {"learner": name, **dict(zip(SWEPT, values, strict=True))}
            for setting, neuron in neurons[_KINDS[name]] if name in _KINDS else [({}, None)]:
                experiment = _experiment(config, name, neuron, streamer, epochs, augment)
                made.append(Trial(experiment, source, labels | setting))
    about = About(
        rows=[len(data.train), len(data.validation), len(data.test)],
        classes=int(data.y.max()) + 1,
        swept=[name for name in SWEPT if len(getattr(config, name)) > 1],
        notes=notes,
        commonest=float(np.bincount(data.y[data.test]).max() / len(data.test)),
        added_controls=added,
        dealt=_dealt(streamer, data, names),
        overview=overview,
    )
    return Plan(made, about)


def _added_controls(config: Config) -> list[str]:
    """A comparison with some of the controls would flatter the neuron, so one brings the rest."""
    missing = [name for name in CONTROLS if name not in config.learners]
    return missing if config.neurons and len(missing) < len(CONTROLS) else []


def _usual_tasks(config: Config, data: Labelled) -> int:
    classes, domains = int(data.y.max()) + 1, int(data.env.max()) + 1
    if config.scenario == "domain":
        return domains if domains > 1 else _USUAL_TASKS
    return min(_USUAL_TASKS, classes if config.scenario == "class" else max(classes // 2, 2))


def _dealt(streamer: Streamer, data: Labelled, names: dict[str, list[str]]) -> Dealt | None:
    if not streamer.by:
        return None
    what, codes = ("classes", data.y) if streamer.by == "y" else ("domains", data.env)
    train, test = (np.bincount(codes[rows]).tolist() for rows in (data.train, data.test))
    return Dealt(what, names[what], train, test)


def _neurons(config: Config, kind: str) -> Settings:
    """Made together, so that they have one shape and compile once."""
    axes = {"q": config.q, "b": config.b, "epsilon": config.epsilon}
    settings = [dict(zip(axes, one, strict=True)) for one in itertools.product(*axes.values())]
    columns: Any = {name: [setting[name] for setting in settings] for name in axes}
    stacked = ops.gls_neuron(**columns, kind=kind, steps=config.orbit_steps)
    return [(s, ops.Neuron(*(part[at] for part in stacked))) for at, s in enumerate(settings)]


def _check(config: Config, data: Labelled, neurons: dict[str, Settings]) -> None:
    if data.x.ndim != 4 and (config.augment != ("none",) or "gls_block" in config.learners):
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
    config: Config, name: str, neuron: Any, streamer: Streamer, epochs: int, augment: str
) -> ContinualExperiment:
    classes, augment = streamer.outputs, augment if epochs > 1 else "none"
    if name not in ("cnn", "replay") and augment == "none":
        epochs = 1  # The same samples again would change nothing.
    learner: algorithms.StreamLearner
    if name in _KINDS:
        block = config.block if name == "gls_block" else 0
        learner = algorithms.GLS(classes, neuron, config.features, block, epochs=epochs)
    elif name in _PLAIN:
        side, threshold = _PLAIN[name]
        learner = PlainMean(classes, side, epochs=epochs, threshold=threshold)
    elif name == "standardised_mean":
        learner = StandardisedMean(classes)
    elif name in ("slda", "random_features"):
        features = config.random_features if name == "random_features" else 0
        learner = algorithms.StreamingLDA(classes, config.shrinkage, features)
    else:
        rate, buffer = float(config.learning_rate), config.buffer if name == "replay" else 0
        model = with_precision(nets.StreamCNN(classes), config.precision)
        learner = algorithms.FineTuning(classes, model, rate, buffer)
    return ContinualExperiment(
        learner, config.batch_size, epochs, augment, steps=streamer.tasks, eval_every=1
    )
