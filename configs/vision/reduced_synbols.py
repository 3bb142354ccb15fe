"""Synbols at the scale of docs/vision.md."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.task = "synbols"
    config.models = ("cnn",)
    config.variants = ("iid", "rotation")
    config.widths = (16, 32, 64, 64)
    config.grid = 1
    config.batch_size = 32
    config.learning_rate = 5e-3
    config.weight_decay = 0.0
    config.epochs = 6
    return config
