"""The trials of a config, and what the report needs to know of them.

`catalogue`, `restored` and `fitted` bring a finished trial's learner back, to apply it to new rows.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from ood_jax import ops
from ood_jax.algorithms import JointTraining, Prequential, Samples, StreamLearner
from ood_jax.data import Labelled, Streamer
from ood_jax.data.tasks.streams import deal
from ood_jax.errors import InputError
from ood_jax.ops.firing import reaches_all, require_stimuli
from ood_jax.studies.continual.config import SWEPT, Config
from ood_jax.studies.continual.config.learners import CONTROLS, KINDS, Method, resolve_methods
from ood_jax.studies.continual.data import USUAL_TASKS, Loaded, load
from ood_jax.studies.continual.data.inputs import takes_any_value
from ood_jax.studies.continual.experiment import ContinualExperiment
from ood_jax.studies.continual.trials.restored import network
from ood_jax.studies.shared.kept import final_models
from ood_jax.studies.shared.loading import users_code
from ood_jax.studies.shared.study import Plan
from ood_jax.sweep import Results, SharedData, Trial
from ood_jax.sweep.experiment import key_shape, shapes_of
from ood_jax.sweep.trials import require_run_count

_THESIS_SAMPLES, _MAX_LDA_INPUTS = 96, 30_000
NEURON = ("q", "b", "epsilon")

Settings = list[tuple[dict[str, float], Any]]  # Each with its neuron.
Export = Callable[[Config, Loaded, list[Trial], Results], Mapping[str, str | bytes]]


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
    class_names: Sequence[str] = ()
    block_sizes: Sequence[int] | None = None  # The rows of each block, if the data has its own.
    state_bytes: Mapping[str, int] | None = None  # By learner, the most on any stream.
    repeating: Sequence[str] = ("cnn", "replay")  # The learners that epochs=0 repeats a task for.
    first_sets_scale: bool = False

    @classmethod
    def of(cls, results: Results) -> Self:
        """As the results have it."""
        about: Any = cls(**results.about["data"])
        return about._replace(dealt=Dealt(**about.dealt) if about.dealt else None)


def plan(config: Config, export: Export) -> Plan:
    """A trial for each learner, value of the swept fields, setting of a neuron, and draw."""
    methods = resolve_methods(config, config.learners)
    added = _added_controls(methods)
    kinds = dict.fromkeys(one.neuron for one in methods if one.neuron)
    grid = len(config.q) * len(config.b) * len(config.epsilon) if kinds else 1
    counts = (len(getattr(config, name)) or 1 for name in SWEPT)
    per_stream = (len(methods) + len(added)) * max(grid, config.draws)
    require_run_count(math.prod(counts) * per_stream, config.seeds)
    neurons = {kind: _neurons(config, kind) for kind in kinds}
    bounded = [one.name for one in methods if one.is_bounded]
    loaded = load(config, grid > 1 or config.draws > 1, bounded)
    methods += resolve_methods(dataclasses.replace(config, hyperparameters=None), added)
    data = loaded.rows
    is_clipped = not all(takes_any_value(method.kind) for method in methods)
    clipped = data._replace(x=loaded.inputs.clipped(data.x)) if is_clipped else data
    _check(config, methods, clipped, neurons)
    first_sets_scale = loaded.inputs.is_open and config.order != "shuffled"
    is_one_task = 1 in config.tasks or len(config.task_sizes) == 1
    if config.test_then_train and first_sets_scale and is_one_task:
        raise InputError(
            "test_then_train needs two tasks or more here. The first task gives the inputs their "
            "scale, so it cannot be scored in advance. scenario=domain cuts rows into periods."
        )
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
            in_row_order=config.keeps_order,
            sizes=config.task_sizes,
        )
        sources = SharedData(data, streamer), SharedData(clipped, streamer)
        made += _trials(config, methods, neurons, *sources, samples)

    def about() -> About:
        return About(
            rows=[len(data.train), len(data.validation), len(data.test)],
            classes=int(data.y.max()) + 1,
            swept=[name for name in SWEPT if len(getattr(config, name)) > 1],
            notes=[*loaded.notes, *_persistence(config, data, streamer, first_sets_scale)],
            commonest=float(np.bincount(data.y[data.test]).max() / len(data.test)),
            added_controls=added,
            dealt=_dealt(streamer, data, loaded.names),
            overview=loaded.overview,
            class_names=loaded.names["classes"],
            block_sizes=None if data.blocks is None else np.bincount(data.blocks).tolist(),
            state_bytes=_state_bytes(made, data),
            repeating=[one.name for one in methods if not one.kind.is_order_free],
            first_sets_scale=first_sets_scale,
        )

    return Plan(final_models(made), about, functools.partial(export, config, loaded, made))


def neuron_of(config: Config, labels: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `ops.gls_neuron` for the trial with these labels, if it has a neuron."""
    kind = "tent" if labels["learner"] == "gls_tent" else "binary"
    return {name: labels.get(name) for name in NEURON} | {"kind": kind, "steps": config.orbit_steps}


def _trials(
    config: Config,
    methods: list[Method],
    neurons: dict[str, Settings],
    source: SharedData,
    clipped: SharedData,
    samples: int,
) -> list[Trial]:
    """Those of one stream, which learners that need values from 0 to 1 read from `clipped`."""
    streamer: Any = source.generator
    x, classes, model, made = source.arrays.x, streamer.outputs, None, []
    if any(method.takes("model") for method in methods):
        model = network(config.model, x, classes, config.hidden, config.precision)
    for epochs, augment, method in itertools.product(config.epochs, config.augment, methods):
        values = streamer.tasks, samples, epochs, augment
        labels = {"learner": method.name, **dict(zip(SWEPT, values, strict=True))}
        augment = augment if epochs > 1 else "none"
        if method.kind.is_order_free and augment == "none":
            epochs = 1  # The same samples again would change nothing.
        for setting, neuron in neurons[method.neuron] if method.neuron else [({}, None)]:
            supplied = {"classes": classes, "model": model, "neuron": neuron}
            draws = _draws(config, method, x, **supplied, epochs=max(epochs, 1))
            for index, (learner, text) in enumerate(draws):
                drawn = {"draw": index, "hyperparameters": text} if len(draws) > 1 else {}
                experiment = _experiment(config, learner, epochs, augment, streamer.tasks)
                own = source if takes_any_value(method.kind) else clipped
                made.append(Trial(experiment, own, labels | setting | drawn))
    return made


def _draws(
    config: Config, method: Method, x: np.ndarray, **supplied: Any
) -> list[tuple[StreamLearner, str]]:
    if method.learner in KINDS:
        return method.draws(config.draws, **supplied)
    with users_code(f"{method.learner} fails on inputs of shape {x.shape[1:]}"):
        draws = method.draws(config.draws, **supplied)
        shapes = shapes_of(draws[0][0]), key_shape(), shapes_of(x[:1].repeat(3, axis=0))
        jax.eval_shape(functools.partial(_try, method.learner), *shapes)
    return draws


def _try(name: str, learner: StreamLearner, key: jax.Array, x: jax.Array) -> None:
    """Traces each method of a user's learner, so that a mistake shows under its own name."""
    state = learner.init(key, x[:1])
    samples = Samples(x, np.zeros(len(x), np.int32), np.ones(len(x), bool))
    for method, new in {
        "begin_task": learner.begin_task(state),
        "update": learner.update(key, state, samples),
        "end_task": learner.end_task(key, state, samples),
    }.items():
        layouts = [
            (jax.tree.structure(s), [*map(np.shape, jax.tree.leaves(s))]) for s in (state, new)
        ]
        if layouts[0] != layouts[1]:
            raise InputError(
                f"{name}.{method} must return a state with the structure and shapes of the one "
                "from init. To keep something later, start it as zeros."
            )
        for old, now in zip(
            *(map(jax.typeof, jax.tree.leaves(s)) for s in (state, new)), strict=True
        ):
            if old.dtype != now.dtype and not old.weak_type:  # A loop promotes a Python number.
                raise InputError(
                    f"{name}.{method} returns {now.dtype} where the first state has {old.dtype}. "
                    "Start that array with the type that it will have."
                )
    shape = np.shape(learner.scorer(learner.condensed(state))(x))
    if shape != (len(x), learner.classes):
        raise InputError(
            f"{name} gives scores of shape {shape} for {len(x)} rows of {learner.classes} classes."
        )


def _experiment(
    config: Config, learner: StreamLearner, epochs: int, augment: str, tasks: int
) -> ContinualExperiment:
    is_streamed = not isinstance(learner, JointTraining)
    if config.test_then_train and is_streamed:
        learner = Prequential(learner.classes, learner)
    keeps_order = config.keeps_order and is_streamed
    return ContinualExperiment(
        learner, config.batch_size, epochs, augment, keeps_order, steps=tasks, eval_every=1
    )


def _state_bytes(trials: list[Trial], data: Labelled) -> dict[str, int]:
    found: dict[str, int] = {}
    firsts = {tuple(map(one.labels.get, ("learner", *SWEPT))): one for one in trials[::-1]}
    for (name, *_), trial in firsts.items():
        experiment: Any = trial.experiment
        state = jax.eval_shape(experiment.method.init, key_shape(), data.x[:1])
        size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))
        found[str(name)] = max(found.get(str(name), 0), size)
    return found


def _persistence(
    config: Config, data: Labelled, streamer: Streamer, skips_first: bool
) -> list[str]:
    """Where labels come in runs, a learner can score well by test-then-train without the inputs."""
    if not (config.test_then_train and config.keeps_order and config.scenario == "domain"):
        return []
    y, size = data.y[data.train], config.batch_size
    if skips_first:
        y = y[deal(streamer.groups, streamer.tasks, streamer.sizes)[data.env[data.train]] > 0]
    if len(y) <= size:
        return []
    share = np.mean(y[size:] == y[np.arange(size, len(y)) // size * size - 1])
    return [
        f"Of the scored rows in order, {share:.1%} have the last label of the batch before them, "
        f"and {np.bincount(y).max() / len(y):.1%} have the commonest label."
    ]


def _added_controls(methods: list[Method]) -> list[str]:
    """A comparison with some of the controls would flatter the neuron, so one brings the rest."""
    missing = [name for name in CONTROLS if name not in {one.name for one in methods}]
    return missing if any(one.neuron for one in methods) and len(missing) < len(CONTROLS) else []


def _usual_tasks(config: Config, data: Labelled) -> int:
    classes, domains = int(data.y.max()) + 1, int(data.env.max()) + 1
    if config.task_sizes:
        return len(config.task_sizes)
    if config.scenario == "domain":
        return domains if domains > 1 else USUAL_TASKS
    return min(USUAL_TASKS, classes if config.scenario == "class" else max(classes // 2, 2))


def _dealt(streamer: Streamer, data: Labelled, names: dict[str, list[str]]) -> Dealt | None:
    if not streamer.by:
        return None
    what, codes = ("classes", data.y) if streamer.by == "y" else ("domains", data.env)
    train, test = (np.bincount(codes[rows]).tolist() for rows in (data.train, data.test))
    return Dealt(what, names[what], train, test)


def _neurons(config: Config, kind: str) -> Settings:
    """Made together, so that they have one shape and compile once."""
    axes = {name: getattr(config, name) for name in NEURON}
    settings = [dict(zip(axes, one, strict=True)) for one in itertools.product(*axes.values())]
    columns: Any = {name: [setting[name] for setting in settings] for name in axes}
    stacked = ops.gls_neuron(**columns, kind=kind, steps=config.orbit_steps)
    return [(s, ops.Neuron(*(part[at] for part in stacked))) for at, s in enumerate(settings)]


def _check(
    config: Config, methods: list[Method], data: Labelled, neurons: dict[str, Settings]
) -> None:
    names = {method.learner for method in methods}
    if data.x.ndim != 4 and (config.augment != ("none",) or "gls_block" in names):
        raise InputError(
            f"augment and gls_block need images, and a row has shape {data.x.shape[1:]}."
        )
    if "gls_block" in names and config.block > min(data.x.shape[1:3]):
        raise InputError(f"block is {config.block}, and the images are {data.x.shape[1:3]}.")
    if "slda" in names and (inputs := data.x[0].size) > _MAX_LDA_INPUTS:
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
