"""One seed and at most 100 rounds."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.seeds = 1
    config.steps = 100
    return config
