"""ResNet-50 at 112 pixels, on up to 500 images of each environment of your data."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.image_size = 112
    config.max_images = 500
    return config
