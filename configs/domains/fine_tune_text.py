"""One short fine-tuning of MiniLM on your text, which a CPU can do."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.backbone = "sentence-transformers/all-MiniLM-L6-v2"
    config.fine_tune = True
    config.algorithms = ("erm",)
    config.hyperparameters = "lr=1e-4"
    config.batch_size = 16
    config.seeds = 1
    config.draws = 1
    config.steps = 160
    config.eval_every = 80
    return config
