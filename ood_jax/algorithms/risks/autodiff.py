"""Risks of any model under any loss."""

from functools import cached_property

import jax
import optax
from jax import Array

from ood_jax import ops
from ood_jax.algorithms.models import Model, Params
from ood_jax.data import Batch
from ood_jax.errors import InputError, choose
from ood_jax.ops.invariance import LossFn, environment_risks

Loss = str | LossFn


def _squared(outputs: Array, targets: Array) -> Array:
    return optax.squared_error(outputs, targets.reshape(outputs.shape))


def _logistic(outputs: Array, targets: Array) -> Array:
    labels = targets.reshape(outputs.shape).astype(outputs.dtype)
    return optax.sigmoid_binary_cross_entropy(outputs, labels)


def _softmax(outputs: Array, targets: Array) -> Array:
    if outputs.ndim != targets.ndim + 1 or outputs.shape[-1] < 2:
        raise InputError('The "softmax" loss needs an output per class. For one, use "logistic".')
    return optax.softmax_cross_entropy_with_integer_labels(outputs, targets)


LOSSES: dict[str, LossFn] = {"squared": _squared, "logistic": _logistic, "softmax": _softmax}


class Risks:
    """What an objective may ask of a model f on a batch of E environments.

    Each property is computed when first read, and can be differentiated by `params`.
    """

    def __init__(self, model: Model, loss: Loss, params: Params, batch: Batch) -> None:
        self.model = model
        self.loss_fn = loss if callable(loss) else LOSSES[choose(loss, LOSSES, "loss")]
        self.params = params
        self.batch = batch

    @cached_property
    def outputs(self) -> Array:
        """f(x), [E, N, ...]."""
        x = ops.zero_padding(self.batch.x, self.batch.mask)
        outputs = self.model.apply(self.params, x.reshape(-1, *x.shape[2:]))
        return outputs.reshape(*x.shape[:2], *outputs.shape[1:])

    @cached_property
    def values(self) -> Array:
        """R_e, each environment's mean loss, [E]."""
        return environment_risks(self.loss_fn, self.outputs, self.batch.y, self.batch.mask)

    @cached_property
    def gradients(self) -> Params:
        """g_e, the gradient of R_e: the parameters' tree with leaves [E, ...]."""

        def risk(params: Params, environment: Batch) -> Array:
            alone = jax.tree.map(lambda leaf: leaf[None], environment)
            return Risks(self.model, self.loss_fn, params, alone).values[0]

        return jax.vmap(jax.grad(risk), (None, 0))(self.params, self.batch)

    @cached_property
    def irm_derivatives(self) -> tuple[Array, Array]:
        """dR_e/dscale and dR_e/doffset, both [E]; see `ops.irm_derivatives`."""
        return ops.irm_derivatives(self.loss_fn, self.outputs, self.batch.y, self.batch.mask)

    @cached_property
    def output_moments(self) -> tuple[Array, Array]:
        """The mean and the variance (ddof 0) of each of the K outputs, both [E, K]."""
        outputs = self.outputs.reshape(*self.outputs.shape[:2], -1)
        mask = self.batch.mask
        return ops.masked_mean(outputs, mask), ops.masked_variance(outputs, mask)
