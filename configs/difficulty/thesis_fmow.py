"""Table 3.5 on FMoW. Set data to the folder fmow_v1.1."""

from ml_collections import ConfigDict

from ood_jax.configs.difficulty import thesis


def get_config() -> ConfigDict:
    config = thesis.get_config()
    config.expects = "fmow"
    config.optimiser = "adam"
    config.epochs = 60
    config.batch_size = 32
    config.learning_rate = 1e-4
    config.weight_decay = 0.0
    return config
