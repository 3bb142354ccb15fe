"""Table 5.6: 1, 3 and 5 agents a side. Its data is that of thesis_visual."""

from ml_collections import ConfigDict

from ood_jax.configs.games import thesis_backbones


def get_config() -> ConfigDict:
    config = thesis_backbones.get_config()
    config.backbone = ("resnet50",)
    config.population = (1, 3, 5)
    return config
