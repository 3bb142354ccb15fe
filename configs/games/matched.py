"""Game-1 with encoders of one size, each at its tuned rate."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.properties = (10, 6, 8, 9, 10)
    config.vocab_size = (50,)
    config.distractors = (29,)
    config.encoders = ("gcn", "sequence", "bow", "bow_sum")
    config.encoder_rates = (1e-3, 3e-3, 3e-3, 1e-3)
    config.encoder_parameters = 16000
    config.hidden = 64
    config.batch_size = 64
    config.steps = 8000
    config.eval_every = 1000
    config.seeds = 5
    return config
