"""The trials of a config, and what the report needs to know of them. `agents` builds a game."""

import dataclasses
import itertools
import math
from typing import Any, Self

import jax

from ood_jax.algorithms import GumbelSoftmax, LogUniform, Population
from ood_jax.algorithms.core.search import generator_of
from ood_jax.errors import InputError
from ood_jax.studies.games.config import GRAPH_ENCODERS, SWEPT, Config
from ood_jax.studies.games.data import Summary, symbolic
from ood_jax.studies.games.data.meanings import Meanings
from ood_jax.studies.games.data.visual import Visual
from ood_jax.studies.games.experiment import GameExperiment
from ood_jax.studies.games.trials.agents import build_game, matched_width
from ood_jax.studies.shared.kept import final_models
from ood_jax.studies.shared.loading import name_of, users_code
from ood_jax.studies.shared.study import Plan
from ood_jax.sweep import Results, Trial
from ood_jax.sweep.experiment import key_shape, shapes_of
from ood_jax.sweep.trials import require_run_count

NOT_USED = "none"
_FACTOR = LogUniform(-1, 1)  # Of the given rate, and in its square root of the temperature.
_EVALUATIONS = 10
_SETTLING_BATCHES = 60  # At a momentum of 0.9, they leave 0.2% of the statistics' lag.
_FAILS = "The encoder {} fails when called as encoder(objects, train)"


@dataclasses.dataclass(frozen=True, kw_only=True)
class About(Summary):
    """What a workdir keeps of the objects and the agents."""

    parameters: dict[str, int]  # Of one pair, by encoder.
    swept: list[str]  # The fields that have several values.

    @classmethod
    def of(cls, results: Results) -> Self:
        """As the results have it, and always with `meanings`."""
        return cls(**results.about["data"] | {"meanings": Meanings.of(results.about)})


def plan(config: Config) -> Plan:
    """A trial for each encoder, combination of the swept fields, and draw."""
    counts = [len(getattr(config, name)) for name in ("encoders", *SWEPT)]
    require_run_count(math.prod(counts) * config.draws, config.seeds)
    names = [name_of(given, type(given).__name__) for given in config.encoders]
    names = [
        f"{n}_{names[:at].count(n) + 1}" if names.count(n) > 1 else n for at, n in enumerate(names)
    ]
    # Before the data, whose features may take long.
    games: list[tuple[dict[str, Any], Any]] = [
        ({"game": config.game, "encoder": name} | setting, build_game(config, given, setting))
        for name, given in zip(names, config.encoders, strict=True)
        for setting in _settings(config, given)
    ]
    sources, summary = _sources(config, {labels["backbone"] for labels, _ in games})
    if config.encoder_parameters:
        encoders = dict(zip(names, config.encoders, strict=True))
        games = _matched(config, encoders, [labels for labels, _ in games], sources[NOT_USED])
    made, parameters, rates = [], {}, dict(zip(names, config.encoder_rates, strict=False))
    for labels, game in games:
        source, size = sources[labels["backbone"]], labels["population"]
        per_epoch = max(summary.training // config.batch_size, 1)
        steps = size * (config.steps or (config.epochs or 0) * per_epoch)
        every = math.ceil(steps / _EVALUATIONS) if config.eval_every is None else config.eval_every
        rate: Any = rates.get(labels["encoder"], config.learning_rate)
        for draw in range(config.draws):
            experiment = GameExperiment(
                _population(config, game, float(rate), size, steps, draw),
                labels["distractors"],
                config.batch_size,
                config.independent_rounds,
                _SETTLING_BATCHES * config.batch_norm,
                steps=steps,
                eval_every=every,
            )
            made.append(Trial(experiment, source, labels | {"draw": draw}))
        if labels["encoder"] not in parameters:
            parameters[labels["encoder"]] = _parameters(made[-1])
    swept = [name for name in SWEPT if len({*map(_label, getattr(config, name))}) > 1]
    return Plan(final_models(made), About(**vars(summary), parameters=parameters, swept=swept))


def _settings(config: Config, encoder: Any) -> list[dict[str, Any]]:
    """The combinations that differ for this encoder."""
    axes = {name: [*dict.fromkeys(map(_label, getattr(config, name)))] for name in SWEPT}
    if encoder not in GRAPH_ENCODERS:
        axes["pooling"] = [NOT_USED]
    if encoder == "frozen" or config.game != "visual":
        axes |= {"shared": [encoder == "frozen"], "augment": [False]}
    if encoder != "frozen":
        axes["backbone"] = [NOT_USED]
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _matched(
    config: Config, encoders: dict[str, Any], settings: list[dict[str, Any]], source: Any
) -> list[tuple[dict[str, Any], Any]]:
    """The same games, each with its encoder's `width`, which only the objects can settle."""
    widths = {}
    for name, given in encoders.items():
        with users_code(_FAILS.format(name)):
            widths[name] = matched_width(config, given, source.arrays.objects)
    settings = [labels | {"width": widths[labels["encoder"]]} for labels in settings]
    return [(own, build_game(config, encoders[own["encoder"]], own)) for own in settings]


def _label(value: Any) -> Any:
    return "your own" if hasattr(value, "network") else value


def _sources(config: Config, backbones: set[str]) -> tuple[dict[str, Any], Summary]:
    """The data for each backbone's trials."""
    if config.game != "visual":
        source, summary = symbolic.load(config)
        return {NOT_USED: source}, summary
    if sum(not isinstance(given, str) for given in config.backbone) > 1:
        raise InputError("Give one Backbone at a time, as tables could not tell two apart.")
    images = Visual(config)
    sources = {NOT_USED: images.pixels()} if NOT_USED in backbones else {}
    for given in config.backbone:
        if _label(given) in backbones:
            sources[_label(given)] = images.features(given)
    return sources, images.summary


def _population(
    config: Any, game: Any, rate: float, size: int, steps: int, draw: int
) -> Population:
    if draw:
        generator = generator_of(draw)
        rate *= _FACTOR(generator)
        if isinstance(game.channel, GumbelSoftmax):
            temperature = game.channel.temperature * _FACTOR(generator) ** 0.5
            game = game.replace(channel=game.channel.replace(temperature=temperature))
    decay, cosine_steps = float(config.weight_decay), steps if config.cosine else 0
    most = float(config.clip_norm) or None
    return Population(game, rate, decay, size, config.optimiser, cosine_steps, clip_norm=most)


def _parameters(trial: Trial) -> int:
    """Those of one pair. An encoder that does not suit the objects fails here."""

    def start(key: Any, data: Any) -> Any:
        state = trial.experiment.init(key, data(key) if callable(data) else data)
        return [side.get("params") for side in Population.pair(state.population.agents)]

    with users_code(_FAILS.format(trial.labels["encoder"])):
        shapes = jax.eval_shape(start, key_shape(), shapes_of(trial.data))
    return sum(leaf.size for leaf in jax.tree.leaves(shapes))
