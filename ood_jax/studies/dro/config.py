"""The dro study's settings."""

import dataclasses
from typing import Any

from ood_jax.algorithms.calibrated.borrowing import checked_shares
from ood_jax.algorithms.calibrated.problem import LOSSES
from ood_jax.algorithms.calibrated.rounds import UPDATES
from ood_jax.data.dataset import TASKS
from ood_jax.data.floor import MIN_ROWS
from ood_jax.errors import InputError, choose, require_count, require_number
from ood_jax.nets.mixed import PRECISIONS
from ood_jax.studies.shared.config import SweepConfig, distinct_names, listed, option, settle
from ood_jax.studies.shared.sources import TableFields, as_path
from ood_jax.studies.shared.values import convert

MODELS = ("linear", "mlp")
AUDITS = ("surprise", "loss", "none")
_AT_LEAST_ZERO = ("l2", "size_adjustment", "epsilon", "max_gap", "tie_tolerance")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(TableFields, SweepConfig):
    """The dro study's settings.

    In Python, `data` may also be a DataFrame, `model` a model or a function from the number of
    outputs to one, and `calibration` a dict by group or a list in the groups' sorted order.
    """

    seeds: int = option(2, "How many seeds, counting from 0. Each draws its own split.")
    steps: int = option(2000, "The most rounds.")
    eval_every: int = option(200, "Rounds between records and chances to checkpoint.")

    data: Any = option(None, "A table or an .npz; by default, a made-up majority and minority.")
    label: str | None = option(None, "The column to predict.")
    groups: tuple[str, ...] = option((), "The columns whose combinations are the groups.")
    groups_as_features: bool = option(False, "Whether the model may read those columns too.")
    split: str | None = option(None, "A column that marks rows as train, validation or test.")
    ignore: tuple[str, ...] = option((), "Columns that are no features.")
    task: str = option("auto", f"One of {', '.join(TASKS)}.")
    min_rows: int = option(
        MIN_ROWS, "A group with fewer rows is listed, but not fitted or measured; 0 for none."
    )
    test_fraction: float = option(0.2, "The share of each group to hold out; 0 fits all rows.")
    data_seed: int = option(0, "The seed of the made-up table.")

    model: Any = option("linear", "linear, mlp or FILE.py:NAME. A loss's name means linear.")
    hidden: tuple[int, ...] = option((), "The widths of mlp; by default, 64 and 64.")
    loss: str | None = option(None, f"One of {', '.join(LOSSES)}; by default, by the task.")
    precision: str = option("float32", "float32 on every platform. The solver needs it.")
    l2: float = option(0.005, "The weight of |parameters|^2 in every training risk.")

    calibration: Any = option("cross_fitted", "cross_fitted, alone, none, or as in a=0.2,b=0.35.")
    borrow: tuple[float, ...] = option(
        (), "Shares, 0 to 1, that all rows may have in a group's own model; folds choose one."
    )
    size_adjustment: float = option(0.0, "C, to raise each group's risk by C / sqrt(its rows).")
    update: str = option("exponentiated", "exponentiated, or worst_group, which is Algorithm 1.")
    epsilon: float = option(5e-4, "Stop once the worst and best calibrated risks are this close.")
    max_gap: float = option(5e-4, "Stop at this duality gap; in regression, times ERM's risk.")
    tie_tolerance: float = option(5e-3, "How near the worst a group is tied, for the certificate.")
    audit: str = option("surprise", f"What a slice is compared with: {', '.join(AUDITS)}.")

    def __post_init__(self) -> None:
        super().__post_init__()
        settled = distinct_names(self, "groups", "ignore")
        for name, choices in {"task": TASKS, "update": UPDATES, "audit": AUDITS}.items():
            settled[name] = choose(getattr(self, name), choices, name)
        settled["precision"] = choose(self.precision, PRECISIONS, "precision")
        if settled["precision"] != "float32":
            raise InputError(
                "dro needs precision=float32: its line search and its duality gap compare risks "
                "that differ by less than bfloat16 can tell."
            )
        settled["hidden"] = tuple(listed("hidden", self.hidden, minimum=0))
        settled["loss"] = self.loss and choose(self.loss, LOSSES, "loss")
        if isinstance(self.model, str) and ":" not in self.model:
            settled["model"] = name = choose(self.model, (*MODELS, *LOSSES), "model")
            if name in LOSSES:
                if settled["loss"] not in (None, name):
                    raise InputError(f"The {name} model cannot have the {self.loss} loss.")
                settled |= {"model": "linear", "loss": name}
        settled["data"] = as_path(self.data)
        if hasattr(self.calibration, "to_dict"):
            settled["calibration"] = self.calibration.to_dict()
        shares = convert("borrow", self.borrow, tuple[float, ...])
        settled["borrow"] = shares and checked_shares(shares)
        settled |= {name: convert(name, getattr(self, name), float) for name in _AT_LEAST_ZERO}
        settle(self, **settled)

        require_count("steps", self.steps)
        require_count("eval_every", self.eval_every, minimum=0)
        require_count("data_seed", self.data_seed, minimum=0)
        require_count("min_rows", self.min_rows, minimum=0)
        require_number("test_fraction", self.test_fraction, at_least=0, below=1)
        for name in _AT_LEAST_ZERO:
            require_number(name, getattr(self, name), at_least=0, below=1e30)
