"""Each game's own defaults: by default, four encoders on 480 trees."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict()
