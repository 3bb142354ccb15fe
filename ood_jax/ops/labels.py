"""Labels that a loss has no meaning for: refused where they are concrete, and NaN where traced."""

import enum
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ood_jax.errors import InputError

LossFn = Callable[[Array, Array], Array]


class Labels(enum.Enum):
    """What a loss takes."""

    CLASSES = enum.auto()  # Integers below the number of outputs.
    SHARES = enum.auto()  # 0, 1, or a probability between them.
    SIGNS = enum.auto()  # -1 or 1.


# By name, so that importing `ops` does not import optax.
_OPTAX = {
    "softmax_cross_entropy_with_integer_labels": Labels.CLASSES,
    "multiclass_hinge_loss": Labels.CLASSES,
    "multiclass_perceptron_loss": Labels.CLASSES,
    "multiclass_sparsemax_loss": Labels.CLASSES,
    "sigmoid_binary_cross_entropy": Labels.SHARES,
    "sigmoid_focal_loss": Labels.SHARES,
    "softmax_cross_entropy": Labels.SHARES,
    "safe_softmax_cross_entropy": Labels.SHARES,
    "hinge_loss": Labels.SIGNS,
    "perceptron_loss": Labels.SIGNS,
}


def takes(kind: Labels) -> Callable[[LossFn], LossFn]:
    """Marks a loss of ours with its labels."""

    def mark(loss_fn: LossFn) -> LossFn:
        vars(loss_fn)["labels"] = kind
        return loss_fn

    return mark


def labels_of(loss_fn: LossFn) -> Labels | None:
    """What one of our or optax's classification losses takes. None for any other function."""
    while isinstance(loss_fn, functools.partial) and "axis" not in loss_fn.keywords:
        loss_fn = loss_fn.func
    if isinstance(kind := getattr(loss_fn, "labels", None), Labels):
        return kind
    is_optax = str(getattr(loss_fn, "__module__", "")).startswith("optax.")
    return _OPTAX.get(getattr(loss_fn, "__name__", "")) if is_optax else None


def is_concrete(*arrays: Any) -> bool:
    """Whether the host can read all of them. None counts as readable."""
    return not any(
        isinstance(array, jax.core.Tracer | jax.ShapeDtypeStruct)
        or (isinstance(array, jax.Array) and not array.is_fully_addressable)
        for array in arrays
    )


def require_labels(kind: Labels | None, labels: Any, mask: Any = None, classes: int = 2) -> None:
    """Refuses concrete labels that are not of this kind. It adds nothing to a traced program.

    `mask` has the leading axes of `labels`, and is false on padding, which may hold anything.
    """
    if kind is None or not is_concrete(labels, mask):
        return
    real = np.asarray(labels) if mask is None else np.asarray(labels)[np.asarray(mask, bool)]
    is_text = real.dtype.kind in "OSU"
    fits = np.zeros(real.shape, bool) if is_text else _fits(kind, real, classes)
    if fits.all():
        return
    wanted, advice = {
        Labels.CLASSES: (
            f"whole numbers from 0 to {classes - 1}, one for each of the {classes} outputs",
            "np.unique(y, return_inverse=True)[1] numbers the classes from 0",
        ),
        Labels.SHARES: (
            "0 or 1, or probabilities between them",
            "For two classes, use y == y.max()",
        ),
        Labels.SIGNS: ("-1 or 1", "For labels of 0 and 1, use 2 * y - 1"),
    }[kind]
    others = np.unique(real[~fits].astype(str if is_text else float))[:5].tolist()
    found = ", ".join(repr(value) if is_text else f"{value:g}" for value in others)
    raise InputError(f"The labels must be {wanted}, and these include {found}. {advice}.")


def nan_unless_labels(
    kind: Labels | None, values: Array, labels: Any, mask: Any = None, classes: int = 2
) -> Array:
    """`values`, with NaN in value and gradient for each real row whose label is not of this kind.

    `values` and `labels` share their leading axes, which are those of `mask` if there is one.
    """
    if kind is None:
        return values
    fits = _fits(kind, jnp.asarray(labels), classes)
    if mask is not None:
        fits |= ~jnp.expand_dims(jnp.asarray(mask, bool), range(np.ndim(mask), fits.ndim))
    if fits.shape != values.shape:
        fits = fits.reshape(*values.shape[:2], -1).all(axis=-1)
        fits = jnp.expand_dims(fits, range(2, values.ndim))
    return values * jnp.where(fits, 1.0, jnp.nan)


def _fits(kind: Labels, labels: Any, classes: int) -> Any:
    if kind is Labels.SIGNS:
        return abs(labels) == 1
    if kind is Labels.SHARES:
        return (labels >= 0) & (labels <= 1)
    if not jnp.issubdtype(labels.dtype, jnp.integer):
        return (labels >= 0) & (labels < classes) & (labels % 1 == 0)
    # A bound past the labels' type would wrap round.
    return (labels >= 0) & (labels <= min(classes - 1, jnp.iinfo(labels.dtype).max))
