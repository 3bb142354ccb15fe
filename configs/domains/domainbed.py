"""DomainBed's methods under its protocol: 20 draws, 3 seeds and 5,000 steps."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algorithms = ("domainbed",)
    config.allow_warm_up = True
    config.seeds = 3
    config.draws = 20
    config.steps = 5000
    config.eval_every = 100
    return config
