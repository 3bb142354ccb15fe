"""Published ResNets: weights, cached features and fine-tuning. See docs/pretrained.md."""

from ood_jax.pretrained.backbone import Backbone, FineTuned
from ood_jax.pretrained.features import Features, extract_features
from ood_jax.pretrained.loading import load_resnet

__all__ = ["Backbone", "Features", "FineTuned", "extract_features", "load_resnet"]
