"""Sort-of-CLEVR at the scale of docs/vision.md: narrow layers and a few epochs."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.models = ("cnn", "cnn_nfm", "cnn_matched")
    config.variants = ("0", "2")
    config.widths = (24, 24, 24, 24)
    config.head_size = 4
    config.hidden = 128
    config.validation_images = 200
    config.test_images = 1000
    config.batch_size = 16
    config.learning_rate = 3e-3
    config.cosine = True
    config.epochs = 8
    return config
