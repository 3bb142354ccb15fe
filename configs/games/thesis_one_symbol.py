"""Figures 5.6 and 5.7 and Table 5.1: one symbol for 64 trees."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.encoders = ("gcn",)
    config.properties = (4, 4, 4)
    config.ood_fraction = 0.0
    config.vocab_size = (5, 10, 25, 50)
    config.message_length = (1,)
    config.distractors = (2, 4, 9)
    config.seeds = 5
    return config
