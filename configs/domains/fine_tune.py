"""DomainBed's protocol for images: ResNet-50, fine-tuned in bfloat16 on an accelerator."""

from ml_collections import ConfigDict

from ood_jax.configs.domains import domainbed


def get_config() -> ConfigDict:
    config = domainbed.get_config()
    config.backbone = "timm/resnet50.tv_in1k"  # The weights of DomainBed's published tables.
    config.fine_tune = True
    config.precision = "bfloat16"
    config.batch_size = 32
    config.eval_every = 300
    return config
