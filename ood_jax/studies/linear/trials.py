"""From a config to its trials."""

from typing import Any

from ood_jax.algorithms import Learner
from ood_jax.errors import InputError
from ood_jax.studies.linear.config import Cell, Config, OwnAlgorithm
from ood_jax.studies.linear.data import generator_of
from ood_jax.studies.linear.experiment import LinearExperiment
from ood_jax.studies.shared.config import evaluation_interval
from ood_jax.studies.shared.learners import late_fields, require_warm_up_ends, schedule_of
from ood_jax.sweep import Trial


def trials(config: Config) -> list[Trial]:
    """Every draw of every cell that applies."""
    steps, eval_every = config.steps, evaluation_interval(config.eval_every, config.steps)
    listed = []
    for cell in config.cells:
        if cell.inapplicable():
            continue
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
    return listed


def describe(config: Config) -> dict[str, Any] | None:
    """What the report cannot work out from the config without running the user's code."""
    if not config.variants:
        return None
    return {"methods": {str(method): method.variant._asdict() for method in config.methods}}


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
