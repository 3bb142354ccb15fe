"""From a config to its trials."""

from typing import Any

import numpy as np

from ood_jax.algorithms import EQRM, IBIRM, JTT, Learner
from ood_jax.analysis import Setting, settings_of
from ood_jax.errors import InputError
from ood_jax.studies.linear.config import SIZES, Cell, Config, Method, OwnAlgorithm, config_of
from ood_jax.studies.linear.data import generator_of
from ood_jax.studies.linear.experiment import LinearExperiment
from ood_jax.studies.shared import tuning
from ood_jax.studies.shared.config import evaluation_interval
from ood_jax.studies.shared.hyperparameters import field_types
from ood_jax.studies.shared.learners import late_fields, require_warm_up_ends, schedule_of
from ood_jax.studies.shared.study import Plan
from ood_jax.sweep import Trial

_DELAYS = {name for kind in (EQRM, IBIRM, JTT) for name in kind.schedule}


def plan(config: Config) -> Plan:
    """Every draw of every cell that applies."""
    steps, eval_every = config.steps, evaluation_interval(config.eval_every, config.steps)
    cells = [cell for cell in config.cells if not cell.inapplicable()]
    about: dict[str, Any] = {}
    if config.variants:  # The report cannot work them out without running the user's code.
        about["methods"] = {str(method): method.variant._asdict() for method in config.methods}
    if config.tuned_in:
        cells, tuned = _tuned(config, cells)
        about["tuning"] = tuned._asdict()
    listed = []
    for cell in cells:
        generator = generator_of(cell, config.effects_per_env)
        for draw in range(config.draws):
            learner = _draw(cell, draw, steps)
            shown = [*learner.searched(), *cell.fixed]
            shown += schedule_of(learner) if isinstance(cell.family, OwnAlgorithm) else []
            values = {name: getattr(learner, name) for name in shown}
            labels = {**cell._asdict(), "draw": draw, "hyperparameters": values}
            labels["algorithm"] = str(cell.algorithm)
            experiment = LinearExperiment(learner, steps=steps, eval_every=eval_every)
            listed.append(Trial(experiment, generator, labels))
    return Plan(listed, about or None)


def never_on(setting: Setting, steps: int) -> np.ndarray:
    """Whether each draw ended in its warm-up. `plan` makes none, but a workdir may hold some."""

    def is_late(values: dict[str, object]) -> bool:
        delays = (values.get(name) for name in _DELAYS)
        return any(isinstance(delay, int | float) and delay >= steps for delay in delays)

    return np.array([is_late(labels["hyperparameters"]) for labels in setting.draws])


def validation_scores(setting: Setting, steps: int) -> np.ndarray:
    """The negated validation errors [draws, seeds], with NaN for runs that may not be chosen."""
    may_win = (setting.status == "ok") & ~never_on(setting, steps)[:, None]
    return np.where(may_win, -setting.final("validation_error"), np.nan)


def _draw(cell: Cell, index: int, steps: int) -> Learner:
    first, fixed = cell.learner(), cell.fixed
    searched = {name: value for name, value in fixed.items() if callable(value)}
    values = {name: getattr(first, name) for name in fixed if name not in searched}
    # Fixed values are drawn and then overruled, so that fixing one changes no other.
    learner = first.draw(index, {**first.searched(), **searched}).replace(**values)
    if late := [name for name in late_fields(learner, steps) if name in fixed]:
        raise InputError(
            f"{cell.algorithm} never comes on in {steps:,} steps: its {late[0]} is "
            f"{getattr(learner, late[0]):,}. Lower it, or raise steps."
        )
    # The study's own forms of its methods are on from the first step.
    if isinstance(cell.family, OwnAlgorithm):
        learner = learner.replace(**dict.fromkeys(late_fields(learner, steps), steps // 2))
    require_warm_up_ends(cell.algorithm, learner, steps)
    return learner


def _tuned(config: Config, cells: list[Cell]) -> tuple[list[Cell], tuning.Tuning]:
    """The cells, each with the hyperparameters that won for it in the earlier sweep."""
    path = str(config.tuned_in)
    results = tuning.earlier_results(path, "linear")
    earlier = config_of(results)
    every = {str(method): method.variant for method in earlier.methods}
    settings = {setting.key: setting for setting in settings_of(results, Cell._fields)}
    found, winners = [], []
    for cell in cells:
        method: Any = cell.algorithm
        given = {name: value for name, value in cell.fixed.items() if not callable(value)}
        keys = (
            cell._replace(algorithm=n) for n in tuning.rivals(method.variant, given, every, path)
        )
        rivals = [settings[key] for key in keys if key in settings]
        draws = [labels for setting in rivals for labels in setting.draws]
        scores = [row for setting in rivals for row in validation_scores(setting, earlier.steps)]
        if not (labels := tuning.best_draw(draws, np.array(scores))):
            sizes = ", ".join(f"{name} {getattr(cell, name):,}" for name in SIZES)
            raise InputError(
                f"{path} has no usable run of {method} on {cell.problem} with {sizes}."
            )
        values = tuning.tuned_values(labels, given, field_types(type(cell.learner())))
        found.append(cell._replace(algorithm=Method.of(method.variant, values)))
        row = {name: getattr(cell, name) for name in ("algorithm", "problem", *config.swept)}
        winners.append(row | tuning.winner_row(labels, values))
    return found, tuning.Tuning.of(results, config, "their mean validation error", winners)
