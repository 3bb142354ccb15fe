"""Multi-object MNIST at the scale of docs/vision.md."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.task = "multi_mnist"
    config.variants = ("1+5",)
    config.image_size = 48
    config.widths = (16, 32, 64, 64)
    config.dropout = 0.0
    config.validation_images = 1000
    config.batch_size = 32
    config.learning_rate = 3e-3
    config.model_rates = ("cnn=0.01", "cnn_matched=0.01")
    config.cosine = True
    config.epochs = 10
    config.seeds = 5
    return config
