"""Each group's own model is regularised by the other groups, by a share that folds choose."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.borrow = (0.0, 0.5, 0.8, 0.95, 1.0)
    config.seeds = 20
    config.steps = 2000
    return config
