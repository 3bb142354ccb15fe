"""What a model's files say of its inputs and its pooling, as fields of a `Backbone`."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ood_jax.data.readers.images.pixels import Framing
from ood_jax.data.text import Tokenizer
from ood_jax.errors import InputError
from ood_jax.pretrained.backbone import IMAGENET_MEAN, IMAGENET_STD
from ood_jax.pretrained.files import ModelFiles

PREPROCESSOR, TOKENIZER = "preprocessor_config.json", "tokenizer.json"
_USUAL_TOKENS = 512
# Each family's published settings, for what a preprocessor_config.json leaves out.
_USUAL: dict[str, dict[str, Any]] = {
    "resnet": {},
    "vit": {"image_mean": 0.5, "image_std": 0.5},
    "dinov2": {"size": {"shortest_edge": 256}, "do_center_crop": True, "resample": 3},
}
_POOLINGS = {"cls": "first", "mean": "mean", "max": "max"}


def image_fields(files: ModelFiles, config: Mapping[str, Any]) -> dict[str, Any]:
    """The colours' `mean` and `std`; and for a transformer, its `image_size` and `framing`."""
    if "model_type" not in config:  # timm's, or none.
        return _colours({f"image_{k}": v for k, v in config.get("pretrained_cfg", {}).items()})
    stated = {key: value for key, value in files.json(PREPROCESSOR).items() if value is not None}
    given = _USUAL[config["model_type"]] | stated
    try:
        if config["model_type"] == "resnet":
            return _colours(given)
        return _colours(given) | _geometry({"size": config["image_size"]} | given)
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise InputError(f"Cannot follow the {PREPROCESSOR} of {files.name}: {error}.") from None


def _colours(given: Mapping[str, Any]) -> dict[str, Any]:
    """For values from 0 to 1, whatever factor the model's own pixels have."""
    mean, std = given.get("image_mean", IMAGENET_MEAN), given.get("image_std", IMAGENET_STD)
    mean, std = (mean, std) if given.get("do_normalize", True) else (0, 1)
    white = 255 * given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 255
    pairs = {"mean": mean, "std": std}.items()
    return {name: tuple((np.broadcast_to(v, 3) / white).tolist()) for name, v in pairs}


def _geometry(given: Mapping[str, Any]) -> dict[str, Any]:
    def side(size: Any) -> int:
        sides = {*size.values()} - {None} if isinstance(size, dict) else {*np.ravel(size)}
        if len(sides) != 1:
            raise ValueError(f"images must be square, and it has the size {size}")
        return int(sides.pop())

    size, crops = given["size"], given.get("do_center_crop", False)
    resized = side(size)
    kept = side(given.get("crop_size", 224)) if crops else resized
    if not given.get("do_resize", True):
        return {"image_size": kept}
    if kept > resized:
        raise ValueError("its crop is larger than its images")
    keeps_shape = bool(size.get("shortest_edge") if isinstance(size, dict) else crops)
    framing = Framing(int(given.get("resample", 2)), resized / kept, keeps_shape)
    return {"image_size": kept, "framing": framing}


def pooling_of(files: ModelFiles) -> tuple[str, bool]:
    """A text model's pooling, and whether the result is scaled to length 1.

    A model of sentence-transformers lists them. Any other is read at its first token.
    """
    pooling, unit_length = "first", False
    for module in files.json("modules.json", list):
        kind = str(module.get("type")).rpartition(".")[2]
        if kind == "Pooling":
            given = files.json(f"{module['path']}/config.json")
            flags = (k for k, v in given.items() if k.startswith("pooling_mode_") and v)
            modes = [flag.removeprefix("pooling_mode_").rpartition("_")[0] for flag in flags]
            mode = "+".join(np.ravel(given.get("pooling_mode") or modes).tolist())
            if mode not in _POOLINGS:
                raise InputError(f"{files.name} pools by {mode!r}, and not by cls, mean or max.")
            pooling = _POOLINGS[mode]
            if files.json("config_sentence_transformers.json").get("default_prompt_name"):
                raise InputError(f"{files.name} puts a prompt before each text, which we do not.")
        elif kind == "Normalize":
            unit_length = True
        elif kind != "Transformer":
            raise InputError(f"{files.name} has a {kind} module, which is not supported.")
    return pooling, unit_length


def tokenizer_of(
    files: ModelFiles, positions: int | None = None, file: str = TOKENIZER
) -> Tokenizer:
    """The model's tokenizer, with the lowest limit that its files or its `positions` set."""
    settings = files.json("tokenizer_config.json")
    sentences = files.json("sentence_bert_config.json")
    if not (definition := files.json(file)):
        if (vocabulary := files.find("vocab.txt")) is None:
            raise InputError(f"{files.name} has no {TOKENIZER} and no vocab.txt to read texts by.")
        import tokenizers

        definition = json.loads(tokenizers.BertWordPieceTokenizer(str(vocabulary)).to_str())
    normaliser = definition.get("normalizer") or {}
    if normaliser.get("type") == "BertNormalizer":  # As in transformers, the config overrules it.
        names = {"do_lower_case": "lowercase", "strip_accents": "strip_accents"}
        names |= {"tokenize_chinese_chars": "handle_chinese_chars"}
        normaliser |= {names[key]: value for key, value in settings.items() if key in names}
    if sentences.get("do_lower_case"):
        steps = [{"type": "Lowercase"}, *filter(None, [normaliser])]
        definition["normalizer"] = {"type": "Sequence", "normalizers": steps}
    stated = sentences.get("max_seq_length") or settings.get("model_max_length") or np.inf
    # A tokenizer without a limit states 1e30.
    limit = min(stated, positions or (stated if stated < 1e6 else _USUAL_TOKENS))
    return Tokenizer(json.dumps(definition), int(limit))
