"""Multi-object MNIST at the scale of docs/vision.md."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.task = "multi_mnist"
    config.variants = ("1+2", "1+5")
    config.widths = (16, 32, 64, 64)
    config.head_size = 4
    config.dropout = 0.0
    config.validation_images = 200
    config.batch_size = 32
    config.learning_rate = 1e-2
    config.cosine = True
    config.epochs = 4
    return config
