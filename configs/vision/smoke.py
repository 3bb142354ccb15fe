"""Seconds of work on any task that show that the installation runs. The numbers mean nothing."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.models = ("cnn", "cnn_nfm")
    config.variants = ("example",)
    config.made_up_digits = True
    config.images = 100
    config.validation_images = 10
    config.test_images = 30
    config.widths = (4, 8)
    config.hidden = 16
    config.heads = 2
    config.head_size = 2
    config.batch_size = 16
    config.epochs = 2
    config.settling_batches = 0
    config.seeds = 2
    return config
