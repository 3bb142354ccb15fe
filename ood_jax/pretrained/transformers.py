"""From the configs and tensors of the transformers package to those of `nets.Transformer`."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import traverse_util

from ood_jax.errors import InputError
from ood_jax.nets import Transformer
from ood_jax.pretrained.alignment import aligned

Tensors = Mapping[str, np.ndarray]

MODEL_TYPES = ("vit", "dinov2", "bert", "distilbert", "roberta", "xlm-roberta")
# Other values give the same tensors another meaning, so no later check would notice them.
_PLAIN = {
    "num_channels": 3,
    "qkv_bias": True,
    "use_swiglu_ffn": False,
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "pruned_heads": {},
}
_ACTIVATIONS = {"gelu": "gelu", "relu": "relu"} | dict.fromkeys(
    ("gelu_new", "gelu_pytorch_tanh"), "gelu_tanh"
)
_DISTILBERT = {
    "n_layers": "num_hidden_layers",
    "dim": "hidden_size",
    "n_heads": "num_attention_heads",
    "hidden_dim": "intermediate_size",
    "activation": "hidden_act",
}
# What each of our parts is called, after any name of the whole model.
_OUTER = {
    "words": "embeddings.word_embeddings.weight",
    "places": "embeddings.position_embeddings(.weight)?",
    "segments": "embeddings.token_type_embeddings.weight",
    "first": "embeddings.cls_token",
    "patches": "embeddings.patch_embeddings.projection",
    "norm": "embeddings.LayerNorm|layernorm",
    "head": "classifier",
}
_INNER = {
    **{
        part: f"attention.((self|attention).{part}|{part[0]}_(lin|proj))"
        for part in ("query", "key", "value")
    },
    "out": "attention.(output.dense|out_lin|o_proj)",
    "up": "intermediate.dense|mlp.fc1|ffn.lin1",
    "down": "output.dense|mlp.fc2|ffn.lin2",
    "attention_norm": "layernorm_before|norm1|attention.output.LayerNorm|sa_layer_norm",
    "network_norm": "layernorm_after|norm2|output.LayerNorm|output_layer_norm",
    "attention_gain": "layer_scale1",
    "network_gain": "layer_scale2",
}
_LEAVES = {"kernel": "weight", "scale": "(weight|gamma|lambda1)", "bias": "(bias|beta)"}
_WHOLE = r"^(module\.|vit\.|dinov2\.|bert\.|distilbert\.|roberta\.)+"
# The heads of pretraining and of other tasks, and buffers.
_UNUSED = re.compile(
    r"(pooler|cls|lm_head|vocab_\w+|(pre_)?classifier|qa_outputs)\..*"
    r"|embeddings\.(mask_token|position_ids|token_type_ids)"
)


def described_transformer(config: Mapping[str, Any]) -> Transformer:
    """The network of a config.json whose `model_type` is one of `MODEL_TYPES`."""
    kind, given = config["model_type"], {_DISTILBERT.get(k, k): v for k, v in config.items()}
    for key, value in _PLAIN.items():
        if given.get(key) not in (value, None):
            raise InputError(f"has {key} {given[key]!r}, not {value!r}")
    if (activation := str(given.get("hidden_act", "gelu"))) not in _ACTIVATIONS:
        raise InputError(f"has the activation {activation!r}")

    def count(key: str) -> int:
        if type(value := given.get(key)) is not int or value < 1:
            raise InputError(f"has {key} {value!r}, not a whole number")
        return value

    width, heads, is_dino = count("hidden_size"), count("num_attention_heads"), kind == "dinov2"
    if width % heads:
        raise InputError(f"has {heads} heads, which do not divide its width of {width}")
    hidden = int(width * given.get("mlp_ratio", 4)) if is_dino else count("intermediate_size")
    inputs: dict[str, Any]
    if kind in ("vit", "dinov2"):
        patch = count("patch_size")
        inputs = {"patch": patch, "positions": count("image_size") // patch}
    else:
        positions = count("max_position_embeddings") - _skipped_positions(config)
        inputs = {"vocabulary": count("vocab_size"), "positions": positions}
    return Transformer(
        *(count("num_hidden_layers"), width, heads, hidden),
        **inputs,
        activation=_ACTIVATIONS[activation],
        epsilon=float(given.get("layer_norm_eps", 1e-6 if is_dino else 1e-12)),
        layer_scale=is_dino,
    )


def fit_transformer(
    network: Transformer, config: Mapping[str, Any], tensors: Tensors
) -> tuple[Transformer, dict[str, Any]]:
    """The network with a ViT's head, if any, and its variables. No tensor of its body is left."""
    names = {re.sub(_WHOLE, "", name): name for name in tensors}
    if config["model_type"] == "vit" and "classifier.bias" in names:
        network = network.clone(outputs=len(tensors[names["classifier.bias"]]))

    def take(pattern: str, shape: tuple[int, ...], what: str) -> np.ndarray:
        if not (found := [name for name in names if re.fullmatch(pattern, name)]):
            raise InputError(f"No tensor holds {what}.")
        tensor = tensors[name := names.pop(found[0])]
        if (1,) * (tensor.ndim - len(shape)) + shape != tensor.shape:
            raise InputError(f"Its config needs {name} of shape {shape}, not {tensor.shape}.")
        if not np.isfinite(tensor := tensor.astype(np.float32, copy=False)).all():
            raise InputError(f"{name} holds values that are not finite.")
        return tensor.reshape(shape)

    def leaf(pattern: str, kind: str, shape: tuple[int, ...], what: str) -> np.ndarray:
        pattern, what = f"{pattern}.{_LEAVES[kind]}", f"the {kind} of {what}"
        if kind != "kernel":
            return take(pattern, shape, what)
        tensor = take(pattern, (*shape[:-3:-1], *shape[:-2]), what)
        return tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T

    def of_layer(number: int, part: str, kind: str, shape: tuple[int, ...]) -> np.ndarray:
        if part == "qkv":
            third, parts = (*shape[:-1], network.width), ("query", "key", "value")
            return np.concatenate([of_layer(number, one, kind, third) for one in parts], axis=-1)
        pattern = rf"((encoder|transformer).layer|layers).{number}\.({_INNER[part]})"
        return leaf(pattern, kind, shape, f"{part} in layer {number}")

    params = {}
    for path, shape in network.shapes.items():
        match path.split("/"):
            case ["layers", part, kind]:
                value = np.stack([of_layer(n, part, kind, shape[1:]) for n in range(shape[0])])
            case [part, kind]:
                value = leaf(f"({_OUTER[part]})", kind, shape, part)
            case _:
                skipped = _skipped_positions(config) * (path == "places")
                whole = shape[0] + skipped, *shape[1:]
                value = take(_OUTER[path], whole, f"the embedding of the {path}")[skipped:]
        params[path] = aligned(value)
    if "bert" in config["model_type"] and config["model_type"] != "distilbert":
        # A single text lies wholly in the first segment.
        shape = config.get("type_vocab_size", 2), network.width
        segments = take(_OUTER["segments"], shape, "the embedding of the segments")
        params["places"] += segments[0]
    if left := [name for short, name in names.items() if not _UNUSED.fullmatch(short)]:
        raise InputError(f"Its config has no place for {min(left)}.")
    return network, {"params": traverse_util.unflatten_dict(params, sep="/")}


def _skipped_positions(config: Mapping[str, Any]) -> int:
    """RoBERTa counts its positions from after the id of padding."""
    return config.get("pad_token_id", 1) + 1 if "roberta" in config["model_type"] else 0
