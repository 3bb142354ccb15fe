"""Split-MNIST, or your data in 5 tasks, with 96 samples each."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.seeds = 3
    return config
