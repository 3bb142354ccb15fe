"""A network with its weights, and a classifier that starts from them."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from ood_jax.data.readers.images.pixels import SQUASHED, Framing
from ood_jax.data.text import Tokenizer
from ood_jax.nets import ResNet, Transformer
from ood_jax.nets.layers import FAN_IN_UNIFORM
from ood_jax.ops.precision import full_precision
from ood_jax.pytree import added_field

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone(struct.PyTreeNode):
    """A network and its variables. It is a pytree, so pass it to `jit` as an argument.

    The methods of one for images take [N, H, W, 3] or [N, H, W, 1], as uint8 or as floats from 0
    to 1. Those of one for text take what `backbone.tokenizer(texts)` gives. All fields but
    `variables` are static.

    Attributes:
        network: A `ResNet` or a `Transformer`.
        variables: Its `params`, and a ResNet's `batch_stats`.
        mean: Each colour's mean in training, which is subtracted from the inputs.
        std: Each colour's standard deviation in training, which the inputs are divided by.
        image_size: The side of the images that it is meant for.
        framing: How `extract_features` brings an image to that size.
        tokenizer: What turns texts into its inputs, if it is a network for text.
        unit_length: Whether the last stage's features are scaled to length 1.
        blocks: `features` takes a batch through a ResNet's early stages in so many blocks, which
            is faster on a CPU. It must divide the number of images.
    """

    network: ResNet | Transformer = struct.field(pytree_node=False)
    variables: Any = struct.field(repr=False)
    mean: tuple[float, ...] = struct.field(pytree_node=False, default=IMAGENET_MEAN)
    std: tuple[float, ...] = struct.field(pytree_node=False, default=IMAGENET_STD)
    image_size: int = added_field(224)
    framing: Framing = added_field(SQUASHED)
    tokenizer: Tokenizer | None = added_field(None)
    unit_length: bool = added_field(False)
    blocks: int = added_field(1)

    @property
    def reads_text(self) -> bool:
        """Whether its inputs are tokens, and not images."""
        return isinstance(self.network, Transformer) and not self.network.patch

    def normalise(self, images: Any) -> Any:
        """Scales images as in training, by `(x - mean) / std`. It does not resize them.

        Args:
            images: [N, H, W, 3] or [N, H, W, 1], as uint8 or from 0 to 1; or what
                `tokenizer(texts)` gives.

        Returns:
            The network's inputs, [N, H, W, 3]. Tokens stay as they are.
        """
        if self.reads_text:
            return images
        x = jnp.asarray(images)
        x = x / np.float32(255) if x.dtype == np.uint8 else x
        return (x - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)

    @full_precision()
    def logits(self, images: Any) -> Array:
        """Runs the whole network, with its own head.

        Args:
            images: [N, H, W, 3] or [N, H, W, 1], as uint8 or from 0 to 1; or what
                `tokenizer(texts)` gives.

        Returns:
            The logits [N, classes] of the classes that it was trained on, or if it has no head, the
                features that a head would read.
        """
        return jnp.asarray(self.network.apply(self.variables, self.normalise(images)))

    @full_precision()
    def features(self, images: Any) -> list[Array]:
        """Each stage's features.

        They are a stage's mean over the positions, except that a transformer's last stage has the
        pooling that its files name.

        Args:
            images: [N, H, W, 3] or [N, H, W, 1], as uint8 or from 0 to 1; or what
                `tokenizer(texts)` gives.

        Returns:
            An array `[N, network.widths[stage]]` for each stage.
        """
        x = self.normalise(images)
        if self.blocks > 1 and type(self.network) is ResNet:  # A subclass may have other stages.
            return self.network.means_in_blocks(self.variables, x, self.blocks)
        stages: Any = self.network.apply(self.variables, x, method="stages")
        if isinstance(self.network, ResNet):
            return [values.mean(axis=(1, 2)) for values in stages]
        if self.unit_length:
            stages[-1] /= jnp.linalg.norm(stages[-1], axis=1, keepdims=True).clip(1e-12)
        return list(stages)


class FineTuned(nn.Module):
    """A backbone that trains under a new linear head, from the backbone's inputs to [N, outputs].

    As in Gulrajani and Lopez-Paz, "In Search of Lost Domain Generalization", 2021, a ResNet's batch
    statistics stay as they were, unless `batch_norm`. Beside a text's "ids" and "mask", the inputs
    may have "columns" [N, F], which the head reads too.

    Attributes:
        backbone: From `load_backbone`. Its weights are the first parameters, and its own head is
            dropped.
        outputs: How many logits or predictions a row gets.
        dropout: The dropout rate before the head, and in each of a transformer's layers.
        batch_norm: Whether a ResNet's batch statistics train too.
        image_size: The side that images are resized to. With None they keep their size.
    """

    backbone: Backbone
    outputs: int
    dropout: float = 0.0
    batch_norm: bool = False
    image_size: int | None = None

    @nn.compact
    def __call__(self, images: Any, train: bool = False) -> Array:
        network, given = self.backbone.network.clone(outputs=0), self.backbone.variables
        body = {name: tree for name, tree in given["params"].items() if name != "head"}
        params = self.param("backbone", lambda _: jax.tree.map(jnp.asarray, body))
        x, size = self.backbone.normalise(images), self.image_size
        if size and not self.backbone.reads_text and x.shape[1:3] != (size, size):
            x = jax.image.resize(x, (len(x), size, size, 3), "bilinear")
        if isinstance(network, Transformer):
            rngs = {"dropout": self.make_rng("dropout")} if train and self.dropout else {}
            x = network.clone(dropout=self.dropout).apply({"params": params}, x, train, rngs=rngs)
        else:
            x = self._through_resnet(network, params, x, train)
        x = nn.Dropout(self.dropout, deterministic=not train)(x)
        if self.backbone.reads_text and "columns" in images:
            x = jnp.concatenate([images["columns"], x], axis=1)
        return nn.Dense(self.outputs, kernel_init=FAN_IN_UNIFORM, name="head")(x)

    @nn.nowrap
    def _through_resnet(self, network: ResNet, params: Any, x: Any, train: bool) -> Any:
        variables = {"params": params, "batch_stats": self.backbone.variables["batch_stats"]}
        if self.batch_norm:
            given = variables["batch_stats"]
            kept = self.variable("batch_stats", "backbone", jax.tree.map, jnp.asarray, given)
            variables["batch_stats"] = kept.value
        if self.batch_norm and train and not self.is_initializing():
            x, changed = network.apply(variables, x, True, mutable="batch_stats")
            kept.value = changed["batch_stats"]
            return x
        return network.apply(variables, x)
