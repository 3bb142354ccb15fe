"""The difficulty study's settings."""

import dataclasses
import math
import os
from typing import Any

from ood_jax.data import Dataset
from ood_jax.errors import InputError, choose, require_count
from ood_jax.pretrained.loading import DEFAULT
from ood_jax.studies.backbones import BACKBONE_HELP, CACHE_HELP
from ood_jax.studies.common import StudyConfig, listed, option
from ood_jax.studies.difficulty.experiment import OPTIMISERS

METRICS = ("accuracy", "official")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(StudyConfig):
    """In Python, `data` may also be a `Dataset`, a DataFrame or a tuple of arrays `(x, y, env)`,
    and `backbone` a `pretrained.Backbone`.
    """

    seeds: int = option(5, "How many seeds, counting from 0.")
    draws: int = option(1, "Must be 1, as nothing is searched.")
    steps: int | None = option(None, "Updates per probe, in place of epochs.")  # type: ignore[assignment]
    eval_every: int = option(2000, "Steps between records and chances to checkpoint.")

    data: Any = option(None, "Images: a folder, a WILDS set, an .npz, a table or a TFDS name.")
    made_up_images: bool = option(False, "Without data, use tinted digits.")
    expects: str | None = option(None, "The WILDS set that these settings are for.")
    label: str | None = option(None, "The column or key to predict.")
    env: tuple[str, ...] = option((), "The columns, or the key, that name each row's environment.")
    split: str | None = option(None, "A column of train, validation, test. In WILDS: id_val.")
    image_column: str | None = option(None, "A column of image paths, relative to the table.")
    test_envs: tuple[str, ...] = option((), "Each is held out in turn; by default, all.")
    max_images: int | None = option(None, "The most images of each environment and split.")
    data_seed: int = option(0, "The seed that picks those.")

    backbone: Any = option(DEFAULT, BACKBONE_HELP)
    image_size: int = option(224, "The side, in pixels, that images are resized to.")
    feature_cache: str | None = option(None, CACHE_HELP)

    metric: str = option(
        "accuracy", "What probes are scored by: accuracy, or a WILDS set's official."
    )
    epochs: int = option(20, "Passes over an environment's rows.")
    batch_size: int = option(64, "Rows per step.")
    optimiser: str = option("adam", "adam, or sgd with Nesterov momentum of 0.9.")
    learning_rate: float = option(1e-3, "Constant.")
    weight_decay: float = option(0.0, "Added to the gradient, as in PyTorch.")
    standardise: bool = option(True, "Whether to scale features by the training environments'.")

    def __post_init__(self) -> None:
        settled: dict[str, Any] = {
            name: tuple(dict.fromkeys(map(str, listed(name, getattr(self, name), minimum=0))))
            for name in ("env", "test_envs")
        }
        settled["metric"] = choose(self.metric, METRICS, "metric")
        settled["optimiser"] = choose(self.optimiser, OPTIMISERS, "optimiser")
        if isinstance(self.data, str | os.PathLike):
            settled["data"] = os.fspath(self.data) or None
        if isinstance(self.backbone, os.PathLike):
            settled["backbone"] = os.fspath(self.backbone)
        if isinstance(self.data, tuple | list):
            if len(self.data) != 3:
                raise InputError(f"Arrays are given as (x, y, env), not {len(self.data)} of them.")
            settled["data"] = Dataset.from_arrays(*self.data, task="classification")
        for name, value in settled.items():
            object.__setattr__(self, name, value)

        for name in ("seeds", "steps", "max_images", "image_size", "epochs", "batch_size"):
            if name not in ("steps", "max_images") or getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        for name in ("eval_every", "data_seed"):
            require_count(name, getattr(self, name), minimum=0)
        if self.draws != 1:
            raise InputError(f"This study searches nothing, so draws is 1, not {self.draws}.")
        if not 0 < self.learning_rate < math.inf:
            raise InputError(f"learning_rate must be above 0, not {self.learning_rate}.")
        if not 0 <= self.weight_decay < math.inf:
            raise InputError(f"weight_decay must be at least 0, not {self.weight_decay}.")
