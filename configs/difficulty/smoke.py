"""Seconds of work on an untrained network, with no download. The numbers mean nothing."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.made_up_digits = True
    config.backbone = "random"
    config.image_size = 32
    config.max_images = 100
    config.epochs = 20
    config.learning_rate = 1e-2
    config.seeds = 2
    return config
