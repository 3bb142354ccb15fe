"""The IRM recipe's reference, which sees no colour. Tuned on test accuracy too."""

from ml_collections import ConfigDict

from ood_jax.configs.domains import colored_mnist


def get_config() -> ConfigDict:
    config = colored_mnist.get_config()
    config.recipe = "greyscale_irm"
    config.hidden = (83, 83)
    config.algorithms = ("erm",)
    config.steps = 101
    config.eval_every = 10
    config.hyperparameters = {"lr": 2.817e-3, "weight_decay": 2 * 8.603e-4}
    return config
