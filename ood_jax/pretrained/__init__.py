"""Published networks for images and text: weights, features, fine-tuning. See docs/pretrained.md.

`load_backbone` finds a network's files and fits their tensors to a `Backbone`. `extract_features`
runs a backbone over many images or texts, and keeps the result on disk. `FineTuned` trains one.
"""

from ood_jax.pretrained.backbone import Backbone, FineTuned
from ood_jax.pretrained.features import Features, extract_features
from ood_jax.pretrained.loading import load_backbone, load_resnet, load_tokenizer

__all__ = [
    "Backbone",
    "Features",
    "FineTuned",
    "extract_features",
    "load_backbone",
    "load_resnet",
    "load_tokenizer",
]
