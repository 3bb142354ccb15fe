"""Game-2 at the scale of docs/games.md."""

from ml_collections import ConfigDict

from ood_jax.configs.games import thesis_graph


def get_config() -> ConfigDict:
    config = thesis_graph.get_config()
    config.distractors = (19,)
    config.hidden = 64
    config.steps = 2500
    config.eval_every = 500
    return config
