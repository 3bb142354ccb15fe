"""Six common methods, with fewer draws and steps."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algorithms = ("erm", "irm_v1", "vrex", "group_dro", "coral", "mixup")
    config.seeds = 3
    config.draws = 3
    config.steps = 1000
    config.eval_every = 100
    return config
