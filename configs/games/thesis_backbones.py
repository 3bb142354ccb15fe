"""Table 5.5: three frozen ResNets. Its data is that of thesis_visual."""

from ml_collections import ConfigDict

from ood_jax.configs.games import thesis_visual


def get_config() -> ConfigDict:
    config = thesis_visual.get_config()
    config.encoders = ("frozen",)
    config.shared = (True,)
    config.augment = (False,)
    config.backbone = ("resnet50", "resnet101", "resnet152")
    return config
