"""How a model's risks and their derivatives are computed: by autodiff, or on the tuned path."""

from typing import Any

from ood_jax.algorithms.models import LinearModel, Model, Params
from ood_jax.algorithms.risks.autodiff import Loss, Risks
from ood_jax.algorithms.risks.linear import KERNELS, LinearRisks, PreparedBatch, prepare_linear
from ood_jax.data import Batch

__all__ = ["Loss", "PreparedBatch", "Risks", "prepare", "risks_at"]


def prepare(model: Model, loss: Loss, batch: Batch) -> Batch | PreparedBatch:
    """A `PreparedBatch` where this model and loss have a tuned path, and otherwise `batch`."""
    return prepare_linear(str(loss), batch) if _is_tuned(model, loss) else batch


def risks_at(model: Any, loss: Loss, params: Params, batch: Batch | PreparedBatch) -> Risks:
    """The risks of `model.apply(params, x)` on the batch."""
    if isinstance(batch, Batch):
        return Risks(model, loss, params, batch)
    if not _is_tuned(model, loss) or loss != batch.loss:
        raise ValueError(f"This batch was prepared for a LinearModel with the {batch.loss} loss.")
    return LinearRisks(model, params, batch)


def _is_tuned(model: Model, loss: Loss) -> bool:
    # A subclass may compute something else.
    return type(model) is LinearModel and loss in KERNELS
