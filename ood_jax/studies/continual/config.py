"""The continual study's settings."""

import dataclasses
from typing import Any

from ood_jax.data.floor import MIN_ROWS
from ood_jax.data.tasks.streams import PERMUTATIONS, SCENARIOS
from ood_jax.errors import InputError, require_number
from ood_jax.nets.mixed import PRECISIONS
from ood_jax.ops.neurons import FEATURES
from ood_jax.studies.continual.experiment import AUGMENTATIONS
from ood_jax.studies.shared.config import (
    SweepConfig,
    distinct_names,
    option,
    require_counts,
    settle,
    settle_choices,
    settle_lists,
)
from ood_jax.studies.shared.sources import WHITE_LEVEL_HELP, TableFields, as_source

CONTROLS = ("nearest_mean", "standardised_mean", "threshold", "background")
LEARNERS = (
    *("gls", "gls_tent", "gls_block", *CONTROLS),
    *("slda", "random_features", "cnn", "replay"),
)
"""The learners that `Config.learners` can name."""
SWEPT = ("tasks", "samples_per_task", "epochs", "augment")
_CHOICES = {
    "scenario": SCENARIOS,
    "order": ("ordered", "shuffled"),
    "permute": PERMUTATIONS,
    "augment": AUGMENTATIONS,
    "learners": LEARNERS,
    "features": FEATURES,
    "precision": PRECISIONS,
}
# The least and the most of each whole number.
_COUNTS = {
    "tasks": (1, 1000),
    "epochs": (0, 1000),
    "block": (1, 16),
    "random_features": (1, 30_000),
    "batch_size": (1, 4096),
    "classes": (2, 10_000),
    **dict.fromkeys(("seeds", "buffer", "image_size"), (1, 2**31 - 1)),
    **dict.fromkeys(("samples_per_task", "data_seed", "min_rows"), (0, 2**31 - 1)),
}
_MAX_NEURONS = 10_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(TableFields, SweepConfig):
    """The continual study's settings. The neuron's defaults are the thesis's for MNIST.

    In Python, `data` may also be a `Dataset`, a DataFrame or a tuple of arrays `(x, y)`.
    """

    seeds: int = option(5, "How many seeds, counting from 0. Each draws its own stream.")

    data: Any = option(None, "An .npz, a folder, a table or a TFDS name; by default, mnist.")
    made_up_digits: bool = option(False, "Without data, use made-up digits, not TFDS's mnist.")
    label: str | None = option(None, "The column or key of the classes.")
    env: tuple[str, ...] = option((), "The columns, or the key, of the domains.")
    split: str | None = option(None, "A column of train, validation, test.")
    ignore: tuple[str, ...] = option((), "Columns to leave out.")
    image_column: str | None = option(None, "A column of image paths, relative to the table.")
    image_size: int | None = option(
        None, "The side, in pixels, to resize to; by default, 32 for files."
    )
    white_level: int | None = option(None, WHITE_LEVEL_HELP)
    scale: bool = option(False, "Scale each input to [0, 1] by training's range, as tables are.")
    classes: int | None = option(None, "How many classes to keep, at random; by default, all.")
    test_fraction: float = option(0.2, "The share of each class that tests, if no split says.")
    min_rows: int = option(
        MIN_ROWS, "A domain with fewer rows is listed, but is in no task; 0 for none."
    )
    resplit: bool = option(False, "Whether to ignore the data's own splits.")
    data_seed: int = option(0, "The seed of those classes and splits.")

    scenario: str = option("class", "What is incremental: class, task or domain.")
    tasks: tuple[int, ...] = option((), "How many tasks; by default up to 5, or one per domain.")
    task_order: tuple[str, ...] = option(
        (), "All classes or domains, in the order to stream them; by default, read from the data."
    )
    samples_per_task: tuple[int, ...] = option(
        (), "How many come in each task; 0 for all. By default all, or 96 of the built-in MNIST."
    )
    epochs: tuple[int, ...] = option(
        (0,), "Passes over each task. With 0, cnn and replay repeat it until they have learnt it."
    )
    order: str = option("ordered", "ordered, task by task; or shuffled, with all tasks mixed.")
    shuffle_tasks: bool = option(False, "Whether each seed deals classes to tasks at random.")
    permute: str = option("none", "Reorder the pixels: none, shared or per_task.")
    augment: tuple[str, ...] = option(
        ("none",), "baker, henon: epoch e maps images e times. baker_noise, henon_noise: controls."
    )

    learners: tuple[str, ...] = option(
        tuple(name for name in LEARNERS if name != "gls_block"), f"Any of {', '.join(LEARNERS)}."
    )
    q: tuple[float, ...] = option((0.336,), "Where the orbit starts. Of several, one is selected.")
    b: tuple[float, ...] = option(
        (0.331,), "The map's skew and the firing threshold. May be a list."
    )
    epsilon: tuple[float, ...] = option(
        (0.01,), "How near a stimulus stops the orbit. May be a list."
    )
    orbit_steps: int = option(20_000, "The longest orbit.")
    features: tuple[str, ...] = option(("rate",), f"Any of {', '.join(FEATURES)}.")
    block: int = option(4, "The side of gls_block's blocks.")
    random_features: int = option(5000, "How many features random_features has.")
    shrinkage: float | None = option(None, "Of both LDAs' covariance; by default, estimated.")
    batch_size: int = option(32, "Samples per step of cnn and replay.")
    learning_rate: float = option(1e-3, "Adam's learning rate, in cnn and replay.")
    precision: str = option("float32", "Of cnn and replay: float32, or bfloat16 for mixed.")
    buffer: int = option(500, "The samples that replay keeps.")

    def __post_init__(self) -> None:
        settle_lists(self)
        settle_choices(self, _CHOICES)
        for name in (*SWEPT, "q", "b", "epsilon"):
            settle(self, **{name: tuple(dict.fromkeys(getattr(self, name)))})
        data = as_source(self.data, "classification", needs_env=False, white_level=self.white_level)
        settle(self, data=data, **distinct_names(self, "env", "ignore", "task_order"))
        require_counts(self, _COUNTS)
        if self.neurons > _MAX_NEURONS:
            raise InputError(f"q, b and epsilon make over {_MAX_NEURONS:,} settings.")
        require_number("learning_rate", self.learning_rate, above=0)
        require_number("test_fraction", self.test_fraction, above=0, below=1)
        if self.shrinkage is not None:
            require_number("shrinkage", self.shrinkage, above=0, at_most=1)
        if self.augment != ("none",) and max(self.epochs) <= 1:
            raise InputError("augment maps the images from the second epoch on. Set epochs too.")

    @property
    def neurons(self) -> int:
        """How many settings each GLS learner has to choose from."""
        has_gls = any(name.startswith("gls") for name in self.learners)
        return len(self.q) * len(self.b) * len(self.epsilon) if has_gls else 0
