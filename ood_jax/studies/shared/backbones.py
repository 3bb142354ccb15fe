"""The pretrained network that a config names, and its features of a dataset's images."""

import os
from collections.abc import Iterable
from typing import Any

from ood_jax import pretrained
from ood_jax.data.readers.images.sources import ImageFiles, require_colour_or_grey
from ood_jax.errors import InputError
from ood_jax.on_disk import Derived
from ood_jax.pretrained.features import lazy_features
from ood_jax.pretrained.loading import is_random

BACKBONE_HELP = "A ResNet: a name on the Hugging Face hub, resnet18 to resnet152, or a folder."
CACHE_HELP = "Where features are kept; by default, ~/.cache/ood_jax/features."


def load_backbone(given: Any, images: Any) -> tuple[pretrained.Backbone, str]:
    """The backbone, if it suits the data, and what a report calls it."""
    require_colour_or_grey(images)
    if isinstance(given, pretrained.Backbone):
        return given, "your own backbone"
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"backbone must be a name, a path or a Backbone, not {given!r:.60}.")
    name = "a tiny untrained ResNet" if is_random(given) else os.fspath(given)
    return pretrained.load_resnet(given), name


def features_of(
    backbone: pretrained.Backbone,
    images: Any,
    stages: int | Iterable[int],
    size: int,
    cache: str | None,
) -> Derived:
    """These stages' features of every row, [N, D]. They are extracted when they are needed."""
    own_size = None if isinstance(images, ImageFiles) else size
    return lazy_features(backbone, images, stages, own_size, cache)
