"""Table 3.9 of Laleh (2023), with the printed difficulties of Table 3.8."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.results = {
        "algorithm": ["ERM", "IRM", "Group DRO", "Deep CORAL", "V-REx"],
        "Waterbirds": [72.6, 77.19, 91.4, 88.3, 87.3],
        "CelebA": [47.2, 51.12, 88.9, 89.44, 64.2],
        "FMoW": [34.1, 32.8, 31.1, 32.8, 33.64],
        "Camelyon17": [70.8, 64.2, 68.4, 59.5, 82.84],
    }
    config.difficulty = {"Waterbirds": 0.66, "CelebA": 0.66, "FMoW": 0.39, "Camelyon17": 0.80}
    return config
