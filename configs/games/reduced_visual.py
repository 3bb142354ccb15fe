"""Populations on your images, at the scale of docs/games.md."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.game = "visual"
    config.max_images = 0
    config.population = (1, 3, 5)
    config.steps = 2000
    return config
