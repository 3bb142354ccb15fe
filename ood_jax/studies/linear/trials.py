"""From a config to its trials."""

from ood_jax.studies.linear.config import Config, OwnAlgorithm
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
        generator, defaults = generator_of(cell, config.effects_per_env), cell.learner()
        for draw in range(config.draws):
            learner = defaults.draw(draw)
            shown = list(learner.searched())
            # The study's own forms of its methods are on from the first step.
            if isinstance(cell.algorithm, OwnAlgorithm):
                learner = learner.replace(**dict.fromkeys(late_fields(learner, steps), steps // 2))
                shown += schedule_of(learner)
            require_warm_up_ends(cell.algorithm, learner, steps)
            values = {name: getattr(learner, name) for name in shown}
            labels = {**cell._asdict(), "draw": draw, "hyperparameters": values}
            labels["algorithm"] = str(cell.algorithm)
            experiment = LinearExperiment(learner, steps=steps, eval_every=eval_every)
            listed.append(Trial(experiment, generator, labels))
    return listed
