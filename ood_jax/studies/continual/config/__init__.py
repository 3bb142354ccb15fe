"""The continual study's settings."""

import dataclasses
from typing import Any

from ood_jax.algorithms.continual.networks import OPTIMISERS
from ood_jax.data.floor import MIN_ROWS
from ood_jax.data.tasks.streams import PERMUTATIONS, SCENARIOS
from ood_jax.errors import InputError, require_number
from ood_jax.nets.mixed import PRECISIONS
from ood_jax.ops.neurons import FEATURES
from ood_jax.studies.continual.config.learners import DEFAULTS, LEARNERS
from ood_jax.studies.continual.experiment import AUGMENTATIONS
from ood_jax.studies.shared.backbones import BACKBONE_HELP, CACHE_HELP, TEXT_HELP, TOKENS_HELP
from ood_jax.studies.shared.config import (
    SweepConfig,
    choose_or_own,
    distinct_names,
    option,
    require_counts,
    settle,
    settle_choices,
    settle_lists,
)
from ood_jax.studies.shared.models import MODELS
from ood_jax.studies.shared.sources import WHITE_LEVEL_HELP, TableFields, as_path, as_source

NETWORKS = ("thesis", *MODELS)
SWEPT = ("tasks", "samples_per_task", "epochs", "augment")
_CHOICES = {
    "scenario": SCENARIOS,
    "order": ("ordered", "rows", "shuffled"),
    "split_by": ("random", "time", "cluster"),
    "permute": PERMUTATIONS,
    "augment": AUGMENTATIONS,
    "optimiser": OPTIMISERS,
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
    **dict.fromkeys(
        ("seeds", "draws", "buffer", "image_size", "task_sizes", "hidden"), (1, 2**31 - 1)
    ),
    **dict.fromkeys(("samples_per_task", "data_seed", "min_rows"), (0, 2**31 - 1)),
}
_MAX_NEURONS, _FILE_SIZE, _BACKBONE_SIZE = 10_000, 32, 224


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(TableFields, SweepConfig):
    """The continual study's settings. The neuron's defaults are the thesis's for MNIST.

    In Python, `data` may also be a `Dataset`, a DataFrame or a tuple of arrays `(x, y)`. `learners`
    may hold `StreamLearner` classes. `model` may be a module, or a function from the number of
    outputs to one. `hyperparameters` may be a dict, with a distribution for a value, and `backbone`
    a `pretrained.Backbone`.
    """

    seeds: int = option(5, "How many seeds, counting from 0. Each draws its own stream.")
    draws: int = option(1, "Hyperparameter draws, chosen on validation rows; the first is as set.")

    data: Any = option(None, "An .npz, a folder, a table or a TFDS name; by default, mnist.")
    made_up_digits: bool = option(False, "Without data, use made-up digits, not TFDS's mnist.")
    label: str | None = option(None, "The column or key of the classes.")
    env: tuple[str, ...] = option((), "The columns, or the key, of the domains.")
    split: str | None = option(None, "A column of train, validation, test.")
    time: str | None = option(None, "A column or key of numbers or dates, which orders the rows.")
    cluster: str | None = option(None, "A column or key of recordings, which a split keeps whole.")
    ignore: tuple[str, ...] = option((), "Columns to leave out.")
    image_column: str | None = option(None, "A column of image paths, relative to the table.")
    image_size: int | None = option(
        None, "The side, in pixels, to resize to; by default, 32 for files, 224 for a backbone."
    )
    white_level: int | None = option(None, WHITE_LEVEL_HELP)
    scale: bool = option(False, "Scale each input by its range in training, as tables are.")
    text_column: str | None = option(None, f"{TEXT_HELP} It needs a backbone for text.")
    max_tokens: int | None = option(None, TOKENS_HELP)
    backbone: Any = option(None, f"Learn from its frozen features. {BACKBONE_HELP}")
    feature_cache: str | None = option(None, CACHE_HELP)
    classes: int | None = option(None, "How many classes to keep, at random; by default, all.")
    test_fraction: float = option(0.2, "The share of the rows that tests, if no split says.")
    validation_fraction: float = option(0.1, "The share of the rest that validates a search.")
    split_by: str | None = option(
        None, "random, time or cluster; by default, by any cluster, or else by time if in order."
    )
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
    task_sizes: tuple[int, ...] = option(
        (), "How many classes or domains each task has; by default, they share them evenly."
    )
    samples_per_task: tuple[int, ...] = option(
        (), "How many come in each task; 0 for all. By default all, or 96 of the built-in MNIST."
    )
    epochs: tuple[int, ...] = option(
        (0,), "Passes over each task. With 0, networks repeat it until they have learnt it."
    )
    order: str = option(
        "ordered", "ordered, task by task; rows, with each task in its rows' order; or shuffled."
    )
    test_then_train: bool = option(False, "Also score each batch just before it is first learnt.")
    shuffle_tasks: bool = option(False, "Whether each seed deals classes to tasks at random.")
    permute: str = option("none", "Reorder the pixels: none, shared or per_task.")
    augment: tuple[str, ...] = option(
        ("none",), "baker, henon: epoch e maps images e times. baker_noise, henon_noise: controls."
    )

    learners: tuple[Any, ...] = option(DEFAULTS, f"Any of {', '.join(LEARNERS)}, or FILE.py:NAME.")
    hyperparameters: Any = option(
        None, "Values to fix, or lists to compare: der_pp.alpha=1,ewc_weight=10,1000."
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
    model: Any = option("thesis", f"The network: {', '.join(NETWORKS)}, or FILE.py:NAME.")
    hidden: tuple[int, ...] = option((), "The widths of a built-in model, other than the thesis's.")
    batch_size: int = option(32, "Samples per step of a network, and per test of test_then_train.")
    optimiser: str = option("adam", "Of the networks: adam or sgd.")
    learning_rate: float = option(1e-3, "Of the networks, in the first draw.")
    precision: str = option("float32", "Of the networks: float32, or bfloat16 for mixed.")
    buffer: int = option(500, "The samples that replay, der_pp and a_gem keep.")

    def __post_init__(self) -> None:
        settle_lists(self)
        settle_choices(self, _CHOICES)
        for name in (*SWEPT, "q", "b", "epsilon"):
            settle(self, **{name: tuple(dict.fromkeys(getattr(self, name)))})
        data = as_source(self.data, "classification", needs_env=False, white_level=self.white_level)
        settle(self, data=data, **distinct_names(self, "env", "ignore", "task_order"))
        learners = (choose_or_own(one, LEARNERS, "learner") for one in self.learners)
        settle(self, learners=tuple({_same(one): one for one in learners}.values()))
        settle(self, model=choose_or_own(self.model, NETWORKS, "model"))
        settle(self, backbone=as_path(self.backbone), feature_cache=as_path(self.feature_cache))
        if isinstance(self.backbone, str) and self.backbone.strip().casefold() == "none":
            settle(self, backbone=None)
        if hasattr(self.hyperparameters, "to_dict"):  # A config file's ConfigDict.
            settle(self, hyperparameters=self.hyperparameters.to_dict())
        require_counts(self, _COUNTS)
        if len(self.q) * len(self.b) * len(self.epsilon) > _MAX_NEURONS:
            raise InputError(f"q, b and epsilon make over {_MAX_NEURONS:,} settings.")
        require_number("learning_rate", self.learning_rate, above=0)
        require_number("test_fraction", self.test_fraction, above=0, below=1)
        require_number("validation_fraction", self.validation_fraction, above=0, below=1)
        if self.shrinkage is not None:
            require_number("shrinkage", self.shrinkage, above=0, at_most=1)
        if self.augment != ("none",) and max(self.epochs) <= 1:
            raise InputError("augment maps the images from the second epoch on. Set epochs too.")
        if self.backbone is not None and (self.augment != ("none",) or self.permute != "none"):
            raise InputError("augment and permute move pixels, and a backbone gives features.")
        if self.hidden and isinstance(self.model, str) and self.model == "thesis":
            raise InputError("The thesis's network has its own widths. With hidden, set model=mlp.")
        if self.task_sizes and self.tasks not in ((), (len(self.task_sizes),)):
            raise InputError(f"task_sizes makes {len(self.task_sizes):,} tasks. Leave tasks unset.")
        if self.task_order and self.shuffle_tasks:
            raise InputError("task_order fixes the order that shuffle_tasks draws. Set only one.")
        if self.time and self.time.casefold() == str(self.label).casefold():
            raise InputError(f"{self.time!r} cannot be both the label and the time.")

    @property
    def is_timed(self) -> bool:
        """Whether the rows have an order that matters: their own, or that of `time`."""
        return self.order == "rows" or self.time is not None

    @property
    def keeps_order(self) -> bool:
        """Whether a task's samples come in that order."""
        return self.is_timed and self.order != "shuffled"

    @property
    def side(self) -> int:
        """`image_size`, or its default."""
        return self.image_size or (_FILE_SIZE if self.backbone is None else _BACKBONE_SIZE)


def _same(learner: Any) -> Any:
    """What repeats of a learner share. One that was given by mistake may have no hash."""
    return learner if isinstance(learner, str) else id(learner)
