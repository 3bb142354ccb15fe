"""The two DenseNets on Sort-of-CLEVR, at the scale of docs/vision.md."""

from ml_collections import ConfigDict

from ood_jax.configs.vision import reduced


def get_config() -> ConfigDict:
    config = reduced.get_config()
    config.models = ("densenet", "dilated_densenet")
    config.hidden = 256
    config.cell_norm = True
    config.question_scale = 15.0
    config.learning_rate = 0.001
    config.model_rates = ("dilated_densenet=0.002",)
    config.epochs = 12
    config.seeds = 5
    return config
