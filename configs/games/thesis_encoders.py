"""Figure 5.5: graph encoders, aggregators and pooling in Game-1."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.encoders = ("gcn", "sage", "sage_pool", "sage_gcn")
    config.pooling = ("sum", "mean", "max")
    config.ood_fraction = 0.0
    config.steps = 10000
    return config
