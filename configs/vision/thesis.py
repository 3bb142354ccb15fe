"""Table 4.1 of Słowik's thesis, with its pooling and its code's number of updates."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.task = "sort_of_clevr"
    config.cnn_grid = 1
    config.by_question = True
    return config
