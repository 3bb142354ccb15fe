"""Table 4.2: six models on the 12 published variants."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.task = "not_so_clevr"
    config.cnn_grid = 1
    return config
