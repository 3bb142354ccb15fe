"""Four methods on a small MLP over your text's n-grams, or over a backbone's frozen features."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.hidden = (64,)
    config.algorithms = ("erm", "irm_v1", "group_dro", "coral")
    config.batch_size = 32
    config.seeds = 3
    config.draws = 3
    config.steps = 400
    config.eval_every = 100
    return config
