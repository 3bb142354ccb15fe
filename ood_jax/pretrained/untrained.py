"""Tiny networks with random weights, for trying things out without a download."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from ood_jax.data.text import Tokenizer
from ood_jax.nets import ResNet, Transformer
from ood_jax.pretrained.backbone import Backbone


def _resnet() -> Backbone:
    network = ResNet((1, 1, 1, 1), False, outputs=0, width=8)
    shapes = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, 32, 32, 3), np.float32))
    rng = np.random.default_rng(0)

    def draw(path: tuple[Any, ...], leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        if path[-1].key != "kernel":
            return np.full(leaf.shape, path[-1].key in ("scale", "var"), np.float32)
        return rng.normal(0, np.sqrt(2 / np.prod(leaf.shape[:-1])), leaf.shape).astype(np.float32)

    return Backbone(network, jax.tree.map_with_path(draw, shapes))


def _vit() -> Backbone:
    network = Transformer(2, 32, 2, 64, positions=4, patch=8, pooling="mean")
    return Backbone(network, _variables(network), image_size=32)


def _bert() -> Backbone:
    import tokenizers

    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    by_byte = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(letters)}, []))
    by_byte.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    network = Transformer(2, 32, 2, 64, positions=64, vocabulary=len(letters), pooling="mean")
    tokenizer = Tokenizer(by_byte.to_str(), network.positions)
    return Backbone(network, _variables(network), tokenizer=tokenizer)


def _variables(network: Transformer) -> dict[str, Any]:
    rng, params = np.random.default_rng(0), {}
    for path, shape in network.shapes.items():
        deviation = 0 if path.endswith(("scale", "bias")) else 1 if path == "words" else 0.1
        params[path] = rng.normal(path.endswith("scale"), deviation, shape).astype(np.float32)
    return {"params": traverse_util.unflatten_dict(params, sep="/")}


# By name, what a report calls each, and what makes it.
UNTRAINED: dict[str, tuple[str, Callable[[], Backbone]]] = {
    "random": ("a tiny untrained ResNet", _resnet),
    "random_vit": ("a tiny untrained ViT", _vit),
    "random_bert": ("a tiny untrained BERT", _bert),
}
