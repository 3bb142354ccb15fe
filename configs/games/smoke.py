"""Seconds of work on any game, with no download. The numbers mean little."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.made_up_digits = True
    config.backbone = ("random",)
    config.image_size = 32
    config.blobs = 32
    config.vocab_size = (8,)
    config.distractors = (4,)
    config.hidden = 16
    config.embedding = 8
    config.batch_size = 32
    config.eval_objects = 200
    config.steps = 40
    config.eval_every = 20
    config.seeds = 2
    return config
