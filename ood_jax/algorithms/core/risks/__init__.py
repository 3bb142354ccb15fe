"""How a model's risks and their derivatives are computed.

`autodiff` does it for any model and loss. `linear` is the tuned path, which gives the same results
for a linear model from the closed forms in `kernels`. `risks_at` chooses between the two.
`fused` is the logistic loss's gradient in the form that a GPU gets.
"""

from typing import Any

from flax import struct

from ood_jax.algorithms.core.models import LinearModel, Params
from ood_jax.algorithms.core.risks.autodiff import Loss, Risks
from ood_jax.algorithms.core.risks.linear import KERNELS, LinearRisks, LinearTerms
from ood_jax.data import Batch
from ood_jax.errors import InputError


class PreparedBatch(struct.PyTreeNode):
    """A batch with what can be computed from it before training. `Learner.prepare` makes one.

    Attributes:
        rows: The batch, as the model reads it.
        terms: For the tuned path, where the model and the loss have one.
        inputs: What a learner has done to the inputs, so that no other learner takes them.
    """

    rows: Batch
    terms: LinearTerms | None = None
    inputs: str = struct.field(pytree_node=False, default="raw")


def rows_of(batch: Batch | PreparedBatch) -> Batch:
    """The plain batch, for a method that rearranges it."""
    return batch if isinstance(batch, Batch) else batch.rows


def risks_at(
    model: Any, loss: Loss, params: Params, batch: Batch | PreparedBatch, inputs: str = "raw"
) -> Risks:
    """The risks of `model.apply(params, x)` on a batch that must hold such `inputs`."""
    batch = PreparedBatch(batch) if isinstance(batch, Batch) else batch
    if batch.inputs != inputs:
        raise InputError(
            f"The model reads {inputs} inputs, and the batch has {batch.inputs} ones. Pass what "
            "this learner's `prepare` returns."
        )
    if batch.terms is None:
        return Risks(model, loss, params, batch.rows)
    if not is_tuned(model, loss) or loss != batch.terms.loss:
        raise InputError(
            f"This batch was prepared for a LinearModel with the {batch.terms.loss} loss."
        )
    return LinearRisks(model, params, batch.rows, batch.terms)


def is_tuned(model: Any, loss: Loss) -> bool:
    """Whether they have a tuned path. A subclass of `LinearModel` may compute something else."""
    return type(model) is LinearModel and loss in KERNELS
