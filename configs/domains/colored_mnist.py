"""Colored MNIST by the IRM recipe, whose settings were tuned on test accuracy."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.data = "mnist"
    config.recipe = "colored_irm"
    config.test_envs = ("0.9",)
    config.validation_fraction = 0.0
    config.selection = ("last_step",)
    config.model = "mlp"
    config.hidden = (256, 256)
    config.loss = "logistic"
    config.batch_size = 0
    config.algorithms = ("erm", "irm_v1", "vrex")
    config.seeds = 10
    config.draws = 1
    config.steps = 501
    config.eval_every = 50
    # The scripts add l2 |theta|^2 to the objective, which is a weight decay of 2 l2.
    config.hyperparameters = {
        "erm": {"lr": 1e-3, "weight_decay": 2e-3},
        "irm_v1": {
            "form": "plain",
            "rescale": True,
            "hidden": (390, 390),
            "lr": 4.8985e-4,
            "weight_decay": 2 * 1.10794568e-3,
            "irm_weight": 91257.186,
            "anneal_step": 190,
        },
        # Its script has R1 + R2 + 1e4 (R1 - R2)^2 + 1e-3 |theta|^2, which is twice this.
        "vrex": {
            "rescale": True,
            "lr": 1e-3,
            "weight_decay": 1e-3,
            "vrex_weight": 2e4,
            "anneal_step": 100,
        },
    }
    return config
