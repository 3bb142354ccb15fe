"""Figure 5.9: topsim in Game-1, over all 43,200 trees."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.properties = (10, 6, 8, 9, 10)
    config.ood_fraction = 0.0
    config.vocab_size = (50,)
    config.distractors = (19, 29, 49)
    config.eval_objects = 43200
    config.steps = 20000
    config.eval_every = 10000
    config.seeds = 5
    return config
