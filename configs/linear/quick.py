"""The problems and methods of thesis at full length, with fewer rows, seeds and draws."""

from ml_collections import ConfigDict

from ood_jax.configs.linear import thesis


def get_config() -> ConfigDict:
    config = thesis.get_config()
    config.n_samples = 1_000
    config.seeds = 4
    config.draws = 10
    return config
