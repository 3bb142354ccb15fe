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
    # With 25 symbols the agents stay at chance unless both are so.
    config.entropy_weight = 0.0
    config.clip_norm = 1.0
    config.steps = 20000
    return config
