"""The linear SVM of Słowik's Figure 3.1, calibrated by each group alone, on ten splits."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.model = "hinge"
    config.calibration = "alone"
    config.update = "worst_group"
    config.seeds = 10
    config.steps = 2000
    return config
