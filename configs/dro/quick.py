"""A linear model, with cross-fitted calibration, on two splits."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.seeds = 2
    config.steps = 2000
    return config
