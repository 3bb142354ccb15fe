"""The same on graphs that all have one degree sequence."""

from ml_collections import ConfigDict

from ood_jax.configs.games import matched_graph


def get_config() -> ConfigDict:
    config = matched_graph.get_config()
    config.degrees = "shuffled"
    config.encoders = ("gcn", "sequence")
    config.distractors = (49,)
    config.steps = 8000
    return config
