"""Game-2 with standardised encoders of one size, 5 symbols, and 9 or 49 distractors."""

from ml_collections import ConfigDict

from ood_jax.configs.games import thesis_graph


def get_config() -> ConfigDict:
    config = thesis_graph.get_config()
    config.message_length = (5,)
    config.distractors = (9, 49)
    config.entropy_weight = 0.02
    config.encoder_parameters = 16000
    config.batch_norm = True
    config.hidden = 64
    config.batch_size = 64
    config.learning_rate = 3e-3
    config.steps = 6000
    config.eval_every = 1000
    return config
