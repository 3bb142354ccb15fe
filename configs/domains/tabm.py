"""TabM at its paper's size and rate on a table, beside the baselines. It suits an accelerator."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algorithms = ("erm", "group_dro", "baselines")
    config.model = "tabm"
    config.dropout = 0.1
    config.hyperparameters = {"lr": 0.002}
    config.draws = 1
    config.steps = 2000
    return config
