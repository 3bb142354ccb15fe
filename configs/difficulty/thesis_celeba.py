"""Table 3.5 on CelebA. Set data to the folder celebA_v1.0."""

from ml_collections import ConfigDict

from ood_jax.configs.difficulty import thesis


def get_config() -> ConfigDict:
    config = thesis.get_config()
    config.expects = "celeba"
    config.epochs = 200
    config.batch_size = 64
    config.learning_rate = 1e-3
    config.weight_decay = 0.0
    return config
