"""Figures 2.8 to 2.10: 200 classes of Omniglot. For your own copy, set data."""

from ml_collections import ConfigDict

from ood_jax.configs.continual import thesis


def get_config() -> ConfigDict:
    config = thesis.get_config()
    config.data = "omniglot"
    config.image_size = 28
    config.classes = 200
    config.test_fraction = 0.4
    config.resplit = True
    config.tasks = (10, 20, 40)
    config.samples_per_task = (0,)
    return config
