"""ResNet-50 at 224 pixels, on all of your images."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict()
