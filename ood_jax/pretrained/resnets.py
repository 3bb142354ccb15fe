"""From PyTorch's names and shapes to those of `nets.ResNet`."""

import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from ood_jax.errors import InputError
from ood_jax.nets import ResNet
from ood_jax.nets.resnet import RESNETS
from ood_jax.pretrained.alignment import aligned

Tensors = Mapping[str, np.ndarray]

# Other values give the same tensors another meaning, so no later check would notice them.
_PLAIN = {
    "hidden_act": "relu",
    "num_channels": 3,
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
    "model_args": {},
}
_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
# What turns a name of transformers into that of timm and torchvision.
_RENAMINGS: list[tuple[str, Any]] = [
    (r"^(module\.|resnet\.)+", ""),
    (r"^classifier\.1\.", "fc."),
    (r"^embedder\.embedder\.", "layer.0."),
    (r"^encoder\.stages\.(\d+)\.layers\.", lambda found: f"layer{int(found[1]) + 1}."),
    (r"layer\.(\d)\.convolution", lambda found: f"conv{int(found[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda found: f"bn{int(found[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
]


def described_resnet(config: Mapping[str, Any]) -> ResNet | None:
    """The network of a config.json from transformers or timm; None if it names none."""
    if config.get("model_type", "resnet") != "resnet":
        raise InputError(f"has the model_type {config['model_type']!r}")
    for key, value in _PLAIN.items():
        if config.get(key, value) != value:
            raise InputError(f"has {key} {config[key]!r}, not {value!r}")
    if "architecture" in config:
        found = re.fullmatch(r"resnet(\d+)", str(config["architecture"]))
        if not found or int(found[1]) not in RESNETS:
            raise InputError(f"has the architecture {config['architecture']!r}")
        return ResNet.of(int(found[1]))
    if "depths" not in config:
        return None
    bottleneck = config.get("layer_type", "bottleneck") == "bottleneck"
    depths, width = config["depths"], config.get("embedding_size", 64)
    if not isinstance(depths, list) or not all(type(n) is int and n > 0 for n in (*depths, width)):
        raise InputError(f"has depths {depths!r} and embedding_size {width!r}")
    return ResNet(tuple(depths), bottleneck, width=width)


def recognised_resnet(tensors: Tensors) -> ResNet:
    """The standard network with as many blocks as the tensors have."""
    names = [*map(_renamed, tensors)]
    depths = tuple(
        len({name.split(".")[1] for name in names if name.startswith(f"layer{stage}.")})
        for stage in range(1, 5)
    )
    found = depths, "layer1.0.conv3.weight" in names
    if found not in RESNETS.values():
        raise InputError(
            f"Their stages have {depths} blocks, as no ResNet of {', '.join(map(str, RESNETS))} "
            "layers does."
        )
    return ResNet(*found)


def fit_resnet(network: ResNet, tensors: Tensors) -> tuple[ResNet, dict[str, Any]]:
    """The network with the tensors' head, if any, and its variables. Every tensor must be used."""
    names = {_renamed(name): name for name in tensors if not name.endswith("num_batches_tracked")}
    head = tensors[names["fc.weight"]] if "fc.weight" in names else ()
    network = network.clone(outputs=len(head))
    kind = f"A ResNet of {network.depths} {'bottleneck' if network.bottleneck else 'basic'} blocks"
    image = jax.ShapeDtypeStruct((1, 32, 32, 3), np.float32)
    shapes = traverse_util.flatten_dict(jax.eval_shape(network.init, jax.random.key(0), image))
    variables = {}
    # Kernels first, as they tell best what the weights are for.
    for path, expected in sorted(shapes.items(), key=lambda item: item[0][-1] != "kernel"):
        if (wanted := _name_of(path)) not in names:
            raise InputError(f"{kind} needs {wanted}, which is missing.")
        tensor = tensors[name := names.pop(wanted)]
        needed = (*expected.shape[:-3:-1], *expected.shape[:-2])
        if tensor.shape != needed:
            raise InputError(f"{kind} needs {name} of shape {needed}, not {tensor.shape}.")
        ours = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T
        variables[path] = aligned(ours)
        if not np.isfinite(variables[path]).all():
            raise InputError(f"{name} holds values that are not finite.")
    if names:
        raise InputError(f"{kind} has no place for {min(names.values())}.")
    return network, traverse_util.unflatten_dict(variables)


def _renamed(name: str) -> str:
    for pattern, replacement in _RENAMINGS:
        name = re.sub(pattern, replacement, name)
    return name


def _name_of(path: tuple[str, ...]) -> str:
    """timm's name for the variable at a path such as (params, block0_1, unit2, conv, kernel)."""
    _, module, *inner, leaf = path
    leaf = _LEAVES.get(leaf, leaf)
    if module == "head":
        return f"fc.{leaf}"
    is_norm = inner[-1] == "norm"
    if module == "stem":
        return f"{'bn1' if is_norm else 'conv1'}.{leaf}"
    stage, index = module.removeprefix("block").split("_")
    if inner[0] == "shortcut":
        layer = f"downsample.{int(is_norm)}"
    else:
        layer = f"{'bn' if is_norm else 'conv'}{int(inner[0].removeprefix('unit')) + 1}"
    return f"layer{int(stage) + 1}.{index}.{layer}.{leaf}"
