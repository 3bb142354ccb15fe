"""Figure 2.7. For your own copy, set data."""

from ml_collections import ConfigDict

from ood_jax.configs.continual import thesis


def get_config() -> ConfigDict:
    config = thesis.get_config()
    config.data = "cifar10"
    config.q = (0.136,)
    config.epsilon = (0.008,)
    config.orbit_steps = 30000
    config.samples_per_task = (256,)
    config.batch_size = 64
    return config
