"""Section 2.3.4: the baker's and Hénon's maps, against noise and against none."""

from ml_collections import ConfigDict

from ood_jax.configs.continual import thesis


def get_config() -> ConfigDict:
    config = thesis.get_config()
    config.learners = ("gls",)
    config.epochs = (10,)
    config.augment = ("none", "baker", "baker_noise", "henon", "henon_noise")
    config.seeds = 10
    return config
