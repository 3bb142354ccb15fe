"""Słowik's Figure 3.8, bottom: 0 to 10 spurious features, at the full protocol."""

from ml_collections import ConfigDict

from ood_jax.configs.linear import thesis


def get_config() -> ConfigDict:
    config = thesis.get_config()
    config.algorithms = ("erm", "irm_v1", "iga", "and_mask", "whitened_erm", "isr_mean", "oracle")
    config.dim_spu = tuple(range(11))
    return config
