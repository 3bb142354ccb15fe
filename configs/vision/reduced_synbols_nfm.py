"""NFM on Synbols at the scale of docs/vision.md."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.task = "synbols"
    config.models = ("cnn", "cnn_matched", "cnn_nfm")
    config.variants = ("rotation", "scale")
    config.images = 60_000
    config.image_size = 24
    config.widths = (32, 64, 64)
    config.first_stride = 2
    config.grid = 3
    config.dropout = 0.0
    config.batch_size = 32
    config.learning_rate = 1e-3
    config.epochs = 8
    config.seeds = 5
    return config
