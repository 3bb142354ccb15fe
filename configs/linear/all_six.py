"""One learner, with one setting, against the oracle on all six problems in 6 environments."""

from ml_collections import ConfigDict

from ood_jax.configs.linear import thesis


def get_config() -> ConfigDict:
    config = thesis.get_config()
    config.algorithms = ("erm", "screened_erm", "oracle")
    config.n_envs = 6
    config.hyperparameters = {"lr": 0.01}
    config.draws = 1
    config.steps = 3_000
    return config
