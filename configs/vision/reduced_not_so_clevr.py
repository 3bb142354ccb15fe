"""Not-so-CLEVR at the scale of docs/vision.md, on a smaller canvas."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.task = "not_so_clevr"
    config.models = ("relation_network", "relation_network_matched", "relation_network_nfm")
    config.variants = ("red_square", "red_square_strict")
    config.image_size = 28
    config.hidden = 64
    config.pair_norm = True
    config.batch_size = 16
    config.learning_rate = 0.00025
    config.weight_decay = 0.001
    config.steps = 10000
    config.eval_every = 1000
    config.settling_batches = 30
    return config
