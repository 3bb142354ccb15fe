"""Table 4.3, letters: six models on six splits. It needs many fonts, or the official file."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.task = "synbols"
    return config
