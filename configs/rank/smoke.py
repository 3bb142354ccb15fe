"""A made-up table with two seeds, which shows that the installation runs."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.results = {
        "algorithm": ["erm", "erm", "other", "other"],
        "seed": [0, 1, 0, 1],
        "easy": [0.90, 0.92, 0.85, 0.87],
        "hard": [0.50, 0.54, 0.55, 0.57],
    }
    config.difficulty = {"easy": 0.2, "hard": 0.6}
    return config
