"""The two DenseNets on Sort-of-CLEVR, at the scale of docs/vision.md."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.models = ("densenet", "dilated_densenet")
    config.variants = ("2",)
    config.image_size = 50
    config.hidden = 128
    config.grid = 2
    config.question_scale = 30.0
    config.dropout = 0.0
    config.test_images = 1000
    config.batch_size = 8
    config.learning_rate = 0.005
    config.cosine = True
    config.epochs = 4
    config.settling_batches = 30
    return config
