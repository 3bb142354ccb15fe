"""Figure 2.5: the same with permuted pixels."""

from ml_collections import ConfigDict

from ood_jax.configs.continual import thesis


def get_config() -> ConfigDict:
    config = thesis.get_config()
    config.permute = "shared"
    return config
