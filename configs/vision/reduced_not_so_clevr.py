"""Not-so-CLEVR at the scale of docs/vision.md, on a smaller canvas."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.task = "not_so_clevr"
    config.models = ("relation_network", "relation_network_nfm")
    config.variants = ("red_square",)
    config.image_size = 40
    config.head_size = 4
    config.hidden = 64
    config.validation_images = 200
    config.batch_size = 32
    config.learning_rate = 4e-4
    config.epochs = 16
    config.eval_every = 612
    return config
