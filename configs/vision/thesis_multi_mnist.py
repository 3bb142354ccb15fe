"""Table 4.4: trained on 1 and n digits, tested on 1 to 5."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.task = "multi_mnist"
    return config
