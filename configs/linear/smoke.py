"""Seconds of work that show that the installation runs. The numbers mean nothing."""

from ml_collections import ConfigDict

from ood_jax.configs.linear import thesis


def get_config() -> ConfigDict:
    config = thesis.get_config()
    config.problems = ("example1", "example2s")
    config.algorithms = ("erm", "irm_v1", "oracle")
    config.n_samples = 200
    config.seeds = 2
    config.draws = 2
    config.steps = 200
    return config
