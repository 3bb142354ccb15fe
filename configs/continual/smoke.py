"""Seconds of work on made-up digits. The numbers mean little."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.made_up_digits = True
    config.learners = ("gls", "gls_tent", "nearest_mean", "cnn")
    config.random_features = 200
    config.samples_per_task = (64,)
    config.epochs = (1,)
    config.seeds = 2
    return config
