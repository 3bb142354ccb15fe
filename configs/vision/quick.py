"""A narrow CNN on Sort-of-CLEVR with two combinations held out, beside the baselines."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.models = ("cnn",)
    config.variants = ("example",)
    config.widths = (16, 24, 24, 24)
    config.head_size = 4
    config.hidden = 128
    config.images = 8000
    config.validation_images = 200
    config.test_images = 1000
    config.batch_size = 16
    config.learning_rate = 3e-3
    config.cosine = True
    config.epochs = 3
    config.seeds = 2
    return config
