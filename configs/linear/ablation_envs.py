"""Słowik's Figure 3.8, top: 2 to 10 environments, at the full protocol."""

from ml_collections import ConfigDict

from ood_jax.configs.linear import thesis


def get_config() -> ConfigDict:
    config = thesis.get_config()
    config.algorithms = ("erm", "irm_v1", "iga", "and_mask", "whitened_erm", "isr_mean", "oracle")
    config.n_envs = tuple(range(2, 11))
    return config
