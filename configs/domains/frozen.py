"""Ten methods on a small MLP over ResNet-50's frozen features of your images."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.backbone = "microsoft/resnet-50"
    config.hidden = (64,)
    config.algorithms = (
        *("erm", "irm_v1", "vrex", "group_dro", "coral"),
        *("mmd", "mixup", "sd", "ib_erm", "cvar_dro"),
    )
    config.batch_size = 32
    config.seeds = 3
    config.draws = 3
    config.steps = 600
    config.eval_every = 100
    return config
