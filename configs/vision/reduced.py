"""NFM on Sort-of-CLEVR at the scale of docs/vision.md: a small canvas and narrow layers."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.models = ("cnn", "cnn_matched", "cnn_nfm", "cnn_algorithm2", "cnn_algorithm2_matched")
    config.variants = ("2",)
    config.image_size = 50
    config.widths = (16, 32, 48, 64)
    config.hidden = 128
    config.grid = 2
    config.question_scale = 30.0
    config.dropout = 0.0
    config.test_images = 1000
    config.batch_size = 8
    config.learning_rate = 0.002
    config.cosine = True
    config.epochs = 16
    config.seeds = 4
    config.settling_batches = 30
    return config
