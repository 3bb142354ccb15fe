"""A network with its weights, and a classifier that starts from them."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from ood_jax.nets import ResNet
from ood_jax.nets.layers import FAN_IN_UNIFORM
from ood_jax.ops.precision import full_precision

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone(struct.PyTreeNode):
    """A ResNet and its variables. It is a pytree, so pass it to `jit` as an argument.

    Its methods take images [N, H, W, 3] or [N, H, W, 1], as uint8 or as floats from 0 to 1.

    Attributes:
        network: Static.
        variables: Its `params` and `batch_stats`.
        mean: That of each colour in training, which inputs are centred by. Static.
        std: The same for the deviation. Static.
    """

    network: ResNet = struct.field(pytree_node=False)
    variables: Any = struct.field(repr=False)
    mean: tuple[float, ...] = struct.field(pytree_node=False, default=IMAGENET_MEAN)
    std: tuple[float, ...] = struct.field(pytree_node=False, default=IMAGENET_STD)

    def normalise(self, images: Array) -> Array:
        """The network's inputs (x - mean) / std, [N, H, W, 3]."""
        x = jnp.asarray(images)
        x = x / np.float32(255) if x.dtype == np.uint8 else x
        return (x - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)

    @full_precision()
    def logits(self, images: Array) -> Array:
        """[N, classes], for the classes that it was trained on."""
        return jnp.asarray(self.network.apply(self.variables, self.normalise(images)))

    @full_precision()
    def features(self, images: Array) -> list[Array]:
        """Each stage's mean over the positions, [N, network.widths[stage]]."""
        maps: Any = self.network.apply(self.variables, self.normalise(images), method="stages")
        return [values.mean(axis=(1, 2)) for values in maps]


class FineTuned(nn.Module):
    """Images [N, H, W, C] -> [N, outputs]: a backbone that trains, under a new linear head.

    As in Gulrajani and Lopez-Paz, "In Search of Lost Domain Generalization", 2021, the batch
    statistics stay as they were, unless `batch_norm`. Images are resized to any `image_size`.
    """

    backbone: Backbone
    outputs: int
    dropout: float = 0.0
    batch_norm: bool = False
    image_size: int | None = None

    @nn.compact
    def __call__(self, images: Array, train: bool = False) -> Array:
        network, given = self.backbone.network.clone(outputs=0), self.backbone.variables
        body = {name: tree for name, tree in given["params"].items() if name != "head"}
        params = self.param("backbone", lambda _: jax.tree.map(jnp.asarray, body))
        x: Any = self.backbone.normalise(images)
        if self.image_size and x.shape[1:3] != (self.image_size, self.image_size):
            x = jax.image.resize(x, (len(x), self.image_size, self.image_size, 3), "bilinear")
        variables = {"params": params, "batch_stats": given["batch_stats"]}
        if self.batch_norm:
            kept = self.variable(
                "batch_stats", "backbone", jax.tree.map, jnp.asarray, given["batch_stats"]
            )
            variables["batch_stats"] = kept.value
        if self.batch_norm and train and not self.is_initializing():
            x, changed = network.apply(variables, x, True, mutable="batch_stats")
            kept.value = changed["batch_stats"]
        else:
            x = network.apply(variables, x)
        x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return nn.Dense(self.outputs, kernel_init=FAN_IN_UNIFORM, name="head")(x)
