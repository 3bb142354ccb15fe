"""Game-1 with encoders of one size, whose outputs are standardised."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.properties = (10, 6, 8, 9, 10)
    config.vocab_size = (50,)
    config.distractors = (29,)
    config.encoder_parameters = 16000
    config.batch_norm = True
    config.hidden = 64
    config.batch_size = 64
    config.learning_rate = 3e-3
    config.clip_norm = 1.0
    config.steps = 6000
    config.eval_every = 1000
    config.seeds = 5
    return config
