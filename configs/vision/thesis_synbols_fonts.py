"""Table 4.3, fonts: six models on two splits of Less Variation."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.task = "synbols"
    config.kind = "less_variation"
    return config
