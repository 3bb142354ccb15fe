"""Game-2 with encoders of one size, each at its tuned rate, and 5 symbols."""

from ml_collections import ConfigDict

from ood_jax.configs.games import thesis_graph


def get_config() -> ConfigDict:
    config = thesis_graph.get_config()
    config.message_length = (5,)
    config.distractors = (49,)
    config.encoders = ("gcn", "sequence", "bow", "bow_sum")
    config.encoder_rates = (3e-4, 1e-3, 3e-3, 1e-3)
    config.encoder_parameters = 16000
    config.hidden = 64
    config.batch_size = 64
    config.steps = 8000
    config.eval_every = 1000
    return config
