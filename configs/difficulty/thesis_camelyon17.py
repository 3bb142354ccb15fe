"""Table 3.5 on Camelyon17. Set data to the folder camelyon17_v1.0."""

from ml_collections import ConfigDict

from ood_jax.configs.difficulty import thesis


def get_config() -> ConfigDict:
    config = thesis.get_config()
    config.expects = "camelyon17"
    config.image_size = 96
    config.epochs = 10
    config.batch_size = 32
    config.learning_rate = 1e-3
    config.weight_decay = 0.01
    return config
