"""From a name on the Hugging Face hub, or a folder, to a `Backbone`."""

import json
import os
import pathlib
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ood_jax.errors import InputError, unknown
from ood_jax.nets import ResNet
from ood_jax.pretrained.backbone import IMAGENET_MEAN, IMAGENET_STD, Backbone
from ood_jax.pretrained.weights import described_network, fit, recognised_network

DEFAULT = "microsoft/resnet-50"
RANDOM = "random"
SHORT_NAMES = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet34": "microsoft/resnet-34",
    "resnet50": DEFAULT,
    "resnet101": "microsoft/resnet-101",
    "resnet152": "microsoft/resnet-152",
}
_WEIGHTS, _CONFIG, _PREPROCESSOR = "model.safetensors", "config.json", "preprocessor_config.json"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def load_resnet(source: str | os.PathLike = DEFAULT) -> Backbone:
    """A ResNet with published weights, in the layout of transformers, timm or torchvision.

    Args:
        source: A folder that holds model.safetensors and perhaps config.json; such a file; a name
            on the Hugging Face hub; `resnet18` to `resnet152`; or `random`, a tiny untrained
            network for trying things out.
    """
    name = os.fspath(source).strip()
    path, plain = pathlib.Path(name).expanduser(), re.sub(r"[-_ ]", "", name.casefold())
    if is_random(name):
        return _random()
    if name and path.exists():
        folder, weights = (path, path / _WEIGHTS) if path.is_dir() else (path.parent, path)
        if not weights.exists():
            raise InputError(f"There is no file {weights}. Weights must be saved as safetensors.")
        return _read(
            name, weights, lambda file: folder / file if (folder / file).exists() else None
        )
    repository = SHORT_NAMES.get(plain, name)
    if not _HUB_NAME.fullmatch(repository) or repository.endswith(".safetensors"):
        if os.sep in name or path.suffix:
            raise InputError(f"There is no file or folder {path}.")
        raise unknown(name, [*SHORT_NAMES, RANDOM, "OWNER/NAME", "FOLDER"], "backbone")
    # Before the weights, so that another kind of model is refused without its download.
    _network(repository, _json(_download(repository, _CONFIG)))
    weights = _download(repository, _WEIGHTS)
    return _read(repository, weights, lambda file: _download(repository, file))


def is_random(source: str | os.PathLike) -> bool:
    """Whether it names the untrained network."""
    return os.fspath(source).strip().casefold() == RANDOM


def _download(repository: str, file: str) -> pathlib.Path:
    import huggingface_hub

    try:
        return pathlib.Path(huggingface_hub.hf_hub_download(repository, file))
    except (OSError, ValueError, huggingface_hub.errors.HfHubHTTPError) as error:
        raise InputError(
            f"There is no folder {repository}, and the Hugging Face hub did not give its {file} "
            f"({type(error).__name__}). Check the name and the connection, or give a folder that "
            f"holds {_WEIGHTS} and {_CONFIG}."
        ) from error


def _read(name: str, weights: pathlib.Path, find: Callable[[str], pathlib.Path | None]) -> Backbone:
    import safetensors.numpy

    config = _json(find(_CONFIG))
    network = _network(name, config)
    try:
        tensors = safetensors.numpy.load_file(weights)
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"Cannot read {weights} as safetensors: {error}.") from error
    try:
        network, variables = fit(network or recognised_network(tensors), tensors)
    except InputError as error:
        raise InputError(f"The weights of {name} do not fit. {error}") from None
    colours = config.get("pretrained_cfg", {})
    if "model_type" in config:
        found = _json(find(_PREPROCESSOR)).items()
        colours = {key.removeprefix("image_"): value for key, value in found}
    mean, std = colours.get("mean", IMAGENET_MEAN), colours.get("std", IMAGENET_STD)
    return Backbone(network, variables, tuple(mean), tuple(std))


def _network(name: str, config: dict[str, Any]) -> ResNet | None:
    try:
        return described_network(config)
    except InputError as error:
        raise InputError(f"{name} is no plain ResNet: its {_CONFIG} {error}.") from None


def _json(path: pathlib.Path | None) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path else {}
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error


def _random() -> Backbone:
    network = ResNet((1, 1, 1, 1), False, outputs=0, width=8)
    shapes = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, 32, 32, 3), np.float32))
    rng = np.random.default_rng(0)

    def draw(path: tuple[Any, ...], leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        if path[-1].key != "kernel":
            return np.full(leaf.shape, path[-1].key in ("scale", "var"), np.float32)
        return rng.normal(0, np.sqrt(2 / np.prod(leaf.shape[:-1])), leaf.shape).astype(np.float32)

    return Backbone(network, jax.tree.map_with_path(draw, shapes))
