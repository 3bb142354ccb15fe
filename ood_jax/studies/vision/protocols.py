"""Each task's variants, and its settings in Tables 4.1 to 4.4 of Słowik, 2022."""

import re
from collections.abc import Iterable
from typing import Any

from ood_jax.data.tasks.multi_mnist import MAX_DIGITS
from ood_jax.data.tasks.not_so_clevr import OBJECTS
from ood_jax.data.tasks.synbols import SYNBOLS_SPLITS
from ood_jax.errors import InputError, choose

STRICT = "_strict"
_SORTING = {
    "image_size": 75,
    "batch_size": 64,
    "learning_rate": 1e-3,
    "decoupled_weight_decay": 1e-5,
    "weight_decay": 0.0,
    "cosine": False,
}
_FOUR_MODELS = ("cnn", "cnn_nfm", "densenet", "dilated_densenet")
PROTOCOLS: dict[str, dict[str, Any]] = {
    "sort_of_clevr": _SORTING
    | {"models": (*_FOUR_MODELS, "cnn_matched"), "epochs": 150}
    | {"images": 9800, "validation_images": 200, "test_images": 200},
    "not_so_clevr": _SORTING
    | {"models": (*_FOUR_MODELS, "relation_network", "relation_network_nfm"), "epochs": 100}
    | {"images": 9800, "validation_images": 500, "test_images": 2000},
    "multi_mnist": _SORTING
    | {"models": ("cnn", "cnn_nfm", "cnn_matched"), "epochs": 500, "image_size": 64}
    | {"images": 16_000, "validation_images": 1000, "test_images": 4000},
    "synbols": {
        "models": ("cnn", "cnn_nfm", "resnet12", "resnet12_nfm", "wrn28", "wrn28_nfm"),
        "epochs": 200,
        "images": 100_000,
        "image_size": 32,
        "batch_size": 512,
        "learning_rate": 4e-4,
        "decoupled_weight_decay": 0.0,
        "weight_decay": 1e-4,
        "cosine": True,
    },
}
WRN_ON_SYNBOLS = {"batch_size": 128, "learning_rate": 1e-4}
_EXAMPLES = {
    "sort_of_clevr": "2",
    "not_so_clevr": "red_square",
    "multi_mnist": "1+2",
    "synbols": "compositional",
}


def resolve_variants(task: str, kind: str, given: Iterable[Any]) -> tuple[str, ...]:
    """The variants under their own names, with `all` and `example` written out."""
    groups = {"all": _of_table(task, kind), "example": (_EXAMPLES[task],)}
    singles = SYNBOLS_SPLITS if task == "synbols" else groups["all"]
    if task == "not_so_clevr":
        groups["all" + STRICT] = tuple(name + STRICT for name in OBJECTS)
        singles += groups["all" + STRICT]
    variants: list[str] = []
    for name in (str(name).strip() for name in given):
        if task == "multi_mnist" and re.fullmatch(r"\d+(\s*[+&]\s*\d+)*", name):
            variants.append("+".join(map(str, digit_counts(name))))
        else:
            name = choose(re.sub(r"(?<=\w)[ -]", "_", name), [*singles, *groups], f"{task} variant")
            variants += groups.get(name, [name])
    return tuple(dict.fromkeys(variants))


def digit_counts(variant: str) -> list[int]:
    """The numbers of digits that a multi_mnist variant trains on.

    >>> digit_counts("3&1")
    [1, 3]
    """
    counts = sorted(set(map(int, re.findall(r"\d+", variant))))
    if not 1 <= counts[0] <= counts[-1] <= MAX_DIGITS:
        raise InputError(f"An image has from 1 to {MAX_DIGITS} digits; the variant is {variant}.")
    return counts


def _of_table(task: str, kind: str) -> tuple[str, ...]:
    if task == "synbols":
        letters = tuple(split for split in SYNBOLS_SPLITS if split != "char")
        return letters if kind == "default" else ("iid", "char")
    if task == "multi_mnist":
        return tuple(f"1+{count}" for count in range(2, MAX_DIGITS + 1))
    return OBJECTS if task == "not_so_clevr" else tuple(map(str, range(7)))
