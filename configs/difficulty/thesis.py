"""Table 3.5 on Waterbirds. Set data to the folder waterbirds_v1.0."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.expects = "waterbirds"
    config.metric = "official"
    config.standardise = False
    config.optimiser = "sgd"
    config.epochs = 128
    config.batch_size = 128
    config.learning_rate = 1e-5
    config.weight_decay = 1.0
    return config
