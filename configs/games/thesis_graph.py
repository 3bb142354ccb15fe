"""Figure 5.10: held-out graphs in Game-2."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.game = "graph"
    config.nodes = 25
    config.objects = 10000
    config.vocab_size = (25,)
    config.message_length = (25,)
    config.distractors = (9, 19, 49)
    config.steps = 20000
    return config
