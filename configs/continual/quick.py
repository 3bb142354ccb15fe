"""All of your data; or without data, Split-MNIST with 96 samples a task."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.seeds = 3
    return config
