"""Seconds of work that show that the installation runs. The numbers mean nothing."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algorithms = ("erm", "irm_v1")
    config.image_size = 32
    config.batch_size = 16
    config.seeds = 2
    config.draws = 2
    config.steps = 40
    config.eval_every = 20
    return config
