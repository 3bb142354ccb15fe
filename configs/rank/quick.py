"""Your results, and your difficulties if you give them."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict()
