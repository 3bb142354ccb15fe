"""A short run of Game-1 on 43,200 trees."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.properties = (10, 6, 8, 9, 10)
    config.vocab_size = (50,)
    config.distractors = (29,)
    config.steps = 4000
    return config
