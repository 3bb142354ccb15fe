"""From a name on the Hugging Face hub, or a folder, to a `Backbone`."""

import os
import pathlib
import re
from typing import Any

from ood_jax.data.text import Tokenizer
from ood_jax.errors import InputError, unknown
from ood_jax.nets import ResNet, Transformer
from ood_jax.pretrained.backbone import Backbone
from ood_jax.pretrained.files import CONFIG, ModelFiles
from ood_jax.pretrained.preprocessing import TOKENIZER, image_fields, pooling_of, tokenizer_of
from ood_jax.pretrained.resnets import described_resnet, fit_resnet, recognised_resnet
from ood_jax.pretrained.transformers import MODEL_TYPES, described_transformer, fit_transformer
from ood_jax.pretrained.untrained import UNTRAINED

DEFAULT = "microsoft/resnet-50"
SHORT_NAMES = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet34": "microsoft/resnet-34",
    "resnet50": DEFAULT,
    "resnet101": "microsoft/resnet-101",
    "resnet152": "microsoft/resnet-152",
    "vit": "google/vit-base-patch16-224",
    "dinov2": "facebook/dinov2-small",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert": "distilbert/distilbert-base-uncased",
}
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_SUPPORTED = f"plain ResNets, and transformers whose model_type is {', '.join(MODEL_TYPES)}"


def load_backbone(source: str | os.PathLike = DEFAULT) -> Backbone:
    """A ResNet, ViT, DINOv2 or BERT with published weights, and its preprocessing and pooling.

    Args:
        source: A name on the Hugging Face hub; a folder that holds model.safetensors and the
            model's other files; such a weights file; or a short name: `resnet18` to `resnet152`,
            `vit`, `dinov2`, `minilm` or `distilbert`. `random`, `random_vit` and `random_bert`
            are tiny untrained networks for trying things out.

    Returns:
        The network with its weights. A model on the hub is downloaded on first use.
    """
    if untrained := UNTRAINED.get(_word(source)):
        return untrained[1]()
    files = _files(source, "backbone")
    # The small files come first, so that a model is refused without the download of its weights.
    config = files.json(CONFIG)
    network = _described(files.name, config)
    fields: dict[str, Any] = {}
    if isinstance(network, Transformer) and not network.patch:
        pooling, fields["unit_length"] = pooling_of(files)
        network = network.clone(pooling=pooling)
        fields["tokenizer"] = tokenizer = tokenizer_of(files, network.positions)
        if tokenizer.vocabulary > network.vocabulary:
            raise InputError(f"The tokenizer of {files.name} has more ids than its network.")
    else:
        fields = image_fields(files, config)
    tensors = files.tensors()
    fitted: tuple[ResNet | Transformer, Any]
    try:
        if isinstance(network, Transformer):
            fitted = fit_transformer(network, config, tensors)
        else:
            fitted = fit_resnet(network or recognised_resnet(tensors), tensors)
    except InputError as error:
        hint = "" if config else f" Any other model than a ResNet needs its {CONFIG}."
        raise InputError(f"The weights of {files.name} do not fit. {error}{hint}") from None
    return Backbone(*fitted, **fields)


def load_resnet(source: str | os.PathLike = DEFAULT) -> Backbone:
    """`load_backbone`, for code that needs a ResNet. Any other network is refused.

    Args:
        source: A name on the Hugging Face hub, a folder, a weights file or a short name such as
            `resnet18`, as in `load_backbone`.

    Returns:
        A backbone whose `network` is a `nets.ResNet`.
    """
    if not isinstance((backbone := load_backbone(source)).network, ResNet):
        raise InputError(f"{os.fspath(source)} is no ResNet. Use load_backbone.")
    return backbone


def load_tokenizer(source: str | os.PathLike) -> Tokenizer:
    """A text model's tokenizer, without the model's weights.

    Args:
        source: A name on the Hugging Face hub, a short name such as `minilm`, a model's folder, or
            a tokenizer.json.

    Returns:
        A function from texts to a network's "ids" and "mask".
    """
    if untrained := UNTRAINED.get(_word(source)):
        if tokenizer := untrained[1]().tokenizer:
            return tokenizer
        raise InputError(f"{os.fspath(source)} reads images, and has no tokenizer.")
    files = _files(source, "tokenizer")
    return tokenizer_of(files, file=files.weights if ".json" in files.weights else TOKENIZER)


def name_of(source: str | os.PathLike) -> str:
    """What a report calls the backbone."""
    return UNTRAINED[word][0] if (word := _word(source)) in UNTRAINED else os.fspath(source)


def _word(source: str | os.PathLike) -> str:
    return re.sub("[- ]", "_", os.fspath(source).strip().casefold())


def _files(source: str | os.PathLike, what: str) -> ModelFiles:
    name = os.fspath(source).strip()
    path = pathlib.Path(name).expanduser()
    if name and path.exists():
        return ModelFiles(name, path) if path.is_dir() else ModelFiles(name, path.parent, path.name)
    repository = SHORT_NAMES.get(_word(name).replace("_", ""), name)
    if not _HUB_NAME.fullmatch(repository) or repository.endswith((".safetensors", ".json")):
        if os.sep in name or path.suffix:
            raise InputError(f"There is no file or folder {path}.")
        raise InputError(
            f"{unknown(name, [*SHORT_NAMES, *UNTRAINED], what)} Or give a folder, or a name on the "
            "hub with its owner, as in google-bert/bert-base-uncased."
        )
    return ModelFiles(repository)


def _described(name: str, config: dict[str, Any]) -> ResNet | Transformer | None:
    try:
        is_transformer = config.get("model_type") in MODEL_TYPES
        return described_transformer(config) if is_transformer else described_resnet(config)
    except InputError as error:
        raise InputError(
            f"{name} is not supported, as its {CONFIG} {error}. We load {_SUPPORTED}."
        ) from None
