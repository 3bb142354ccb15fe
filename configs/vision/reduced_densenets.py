"""The two DenseNets on Sort-of-CLEVR, at the scale of docs/vision.md."""

from ml_collections import ConfigDict

from ood_jax.configs.vision import reduced


def get_config() -> ConfigDict:
    config = reduced.get_config()
    config.models = ("densenet", "dilated_densenet")
    config.learning_rate = 5e-3
    config.cosine = True
    config.epochs = 4
    return config
