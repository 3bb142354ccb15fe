"""The difficulty study's settings."""

import dataclasses
from typing import Any

from ood_jax.data.floor import MIN_ROWS
from ood_jax.errors import choose, require_number
from ood_jax.pretrained.loading import DEFAULT
from ood_jax.studies.difficulty.experiment import OPTIMISERS
from ood_jax.studies.shared.backbones import BACKBONE_HELP, CACHE_HELP, TEXT_HELP, TOKENS_HELP
from ood_jax.studies.shared.config import (
    SweepConfig,
    distinct_names,
    option,
    require_counts,
    settle,
)
from ood_jax.studies.shared.sources import WHITE_LEVEL_HELP, TableFields, as_path, as_source

METRICS = ("accuracy", "official")
# The least and the most of each whole number.
_COUNTS = {
    **dict.fromkeys(("seeds", "steps", "epochs", "batch_size"), (1, None)),
    **dict.fromkeys(("max_images", "image_size", "max_tokens"), (1, None)),
    **dict.fromkeys(("eval_every", "data_seed", "min_rows"), (0, None)),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(TableFields, SweepConfig):
    """The difficulty study's settings.

    In Python, `data` may also be a `Dataset`, a DataFrame or a tuple of arrays `(x, y, env)`,
    and `backbone` a `pretrained.Backbone`.
    """

    seeds: int = option(5, "How many seeds, counting from 0.")
    steps: int | None = option(None, "Updates per probe, in place of epochs.")
    eval_every: int = option(2000, "Steps between records and chances to checkpoint.")

    data: Any = option(None, "Images: a folder, a WILDS set, an .npz, a table or a TFDS name.")
    made_up_digits: bool = option(False, "Without data, use made-up digits in five tints.")
    expects: str | None = option(None, "The WILDS set that these settings are for.")
    label: str | None = option(None, "The column or key to predict.")
    env: tuple[str, ...] = option((), "The columns, or the key, that name each row's environment.")
    split: str | None = option(None, "A column of train, validation, test. In WILDS: id_val.")
    image_column: str | None = option(None, "A column of image paths, relative to the table.")
    text_column: str | None = option(None, f"{TEXT_HELP} It needs a backbone for text.")
    test_envs: tuple[str, ...] = option((), "Each is held out in turn; by default, all.")
    min_rows: int = option(
        MIN_ROWS, "An environment with fewer images is listed, but not measured; 0 for none."
    )
    max_images: int | None = option(None, "The most images of each environment and split.")
    data_seed: int = option(0, "The seed that picks max_images, and makes up digits.")

    backbone: Any = option(DEFAULT, BACKBONE_HELP)
    image_size: int | None = option(None, "The side, in pixels; by default, the backbone's own.")
    max_tokens: int | None = option(None, TOKENS_HELP)
    white_level: int | None = option(None, WHITE_LEVEL_HELP)
    feature_cache: str | None = option(None, CACHE_HELP)

    metric: str = option(
        "accuracy", "What probes are scored by: accuracy, or a WILDS set's official."
    )
    epochs: int = option(20, "Passes over an environment's rows.")
    batch_size: int = option(64, "Rows per step.")
    optimiser: str = option("adam", "adam, or sgd with Nesterov momentum of 0.9.")
    learning_rate: float = option(1e-3, "The optimiser's learning rate, which is constant.")
    weight_decay: float = option(0.0, "Weight decay that joins the gradient, as in PyTorch.")
    standardise: bool = option(True, "Whether to scale features by the training environments'.")

    def __post_init__(self) -> None:
        settle(
            self,
            **distinct_names(self, "env", "test_envs"),
            metric=choose(self.metric, METRICS, "metric"),
            optimiser=choose(self.optimiser, OPTIMISERS, "optimiser"),
            data=as_source(self.data, "classification", white_level=self.white_level),
            backbone=as_path(self.backbone),
        )
        require_counts(self, _COUNTS)
        require_number("learning_rate", self.learning_rate, above=0)
        require_number("weight_decay", self.weight_decay, at_least=0)

    @property
    def side(self) -> int:
        """`image_size`, or that of most backbones."""
        return self.image_size or 224
