"""Risks of any model under any loss."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ood_jax import ops
from ood_jax.algorithms.core.head import Head, features_of, head_mask
from ood_jax.algorithms.core.models import LearnerState, Params
from ood_jax.algorithms.core.stateful import Forward, ModelState, as_stateful
from ood_jax.data import Batch
from ood_jax.errors import InputError, choose
from ood_jax.ops.fusion import FUSING
from ood_jax.ops.labels import Labels, is_concrete, labels_of, require_labels, takes
from ood_jax.ops.masked import fill_absent, present_in
from ood_jax.ops.penalties import LossFn, row_losses

Loss = str | LossFn

_MAX_UNROLLED_CLASSES = 3, 10  # Elsewhere, and on a GPU.


def _squared(outputs: Array, targets: Array) -> Array:
    return optax.squared_error(outputs, targets.reshape(outputs.shape))


@takes(Labels.SHARES)
def _logistic(outputs: Array, targets: Array) -> Array:
    labels = targets.reshape(outputs.shape).astype(outputs.dtype)
    return optax.sigmoid_binary_cross_entropy(outputs, labels)


@takes(Labels.CLASSES)
def _softmax(outputs: Array, targets: Array) -> Array:
    if outputs.ndim != targets.ndim + 1 or outputs.shape[-1] < 2:
        raise InputError('The "softmax" loss needs an output per class. For one, use "logistic".')
    if not jnp.issubdtype(targets.dtype, jnp.integer):
        raise InputError(
            f'The "softmax" loss needs integer labels, numbered from 0, not {targets.dtype}.'
        )
    if outputs.dtype == jnp.float32 and outputs.shape[-1] <= _MAX_UNROLLED_CLASSES[FUSING.value]:
        return _softmax_by_class(jnp.unstack(outputs, axis=-1), targets)
    return optax.softmax_cross_entropy_with_integer_labels(outputs, targets)


def _softmax_by_class(logits: Sequence[Array], labels: Array) -> Array:
    """The cross-entropy without a reduction, gather or scatter, which are separate kernels."""
    top = jax.lax.stop_gradient(reduce(jnp.maximum, logits))
    top = jnp.where(jnp.isfinite(top), top, 0)
    total = sum(jnp.exp(logit - top) for logit in logits)
    own = jnp.full_like(top, jnp.nan)  # For a label that is no class.
    for label, logit in enumerate(logits):
        own = jnp.where(labels == label, logit, own)
    return jnp.log(total) + top - own


LOSSES: dict[str, LossFn] = {"squared": _squared, "logistic": _logistic, "softmax": _softmax}


class Risks:
    """What an objective may ask of a model f on a batch of E environments.

    Each property is computed when first read, and can be differentiated by `params`. All but
    `gradients` come from one pass over all rows. In a training step, `step` counts the updates so
    far and `extra` is the learner's own state.

    An environment with no row in the batch holds the mean of the others in each property that has
    one value per environment, so it changes no mean, minimum or maximum. For anything else, use
    `present`, as in `values.var(where=present)` or `ops.vrex_penalty(values, present)`.

    Args:
        model: As for a `Learner`.
        loss: As for a `Learner`.
        params: The parameters at which the model is run.
        batch: N rows of each of E environments.
    """

    step: Array | int = 0
    extra: Any = None
    key: Array | None = None
    _model_state: ModelState = None

    def __init__(self, model: Any, loss: Loss, params: Params, batch: Batch) -> None:
        self.model = as_stateful(model)
        self.loss_fn = loss if callable(loss) else LOSSES[choose(loss, LOSSES, "loss")]
        self.params = params
        self.batch = batch

    def during(self, state: LearnerState, key: Array | None) -> Self:
        """These risks as part of a step.

        Args:
            state: Gives `step`, `extra` and the model's batch statistics. Its parameters are not
                used.
            key: The key of a training pass, with dropout on, or None for an evaluation pass.

        Returns:
            A copy in which nothing is computed yet.
        """
        risks = copy.copy(self)
        for name in list(vars(risks)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(risks, name)
        risks.step, risks.extra, risks._model_state = state.step, state.extra, state.model_state
        risks.key = key
        return risks

    def at(self, params: Params, batch: Batch | None = None) -> "Risks":
        """The risks of other parameters in the same step, with the same key and batch statistics.

        Args:
            params: Other parameters of the same model.
            batch: Other rows. By default they are the same rows.

        Returns:
            New risks, which take a pass of their own.
        """
        other = Risks(self.model, self.loss_fn, params, self.batch if batch is None else batch)
        other.step, other.extra, other.key = self.step, self.extra, self.key
        other._model_state = self._model_state
        return other

    def require_labels(self) -> None:
        """Refuses concrete labels that the loss does not take. The model is traced, not run."""
        kind, batch = labels_of(self.loss_fn), self.batch
        if kind is Labels.CLASSES and is_concrete(batch.y, batch.mask):
            # How many classes there are shows in the outputs. A copy keeps the tracers out of here.
            jax.eval_shape(lambda: copy.copy(self).losses)
        else:
            require_labels(kind, batch.y, batch.mask)

    @cached_property
    def present(self) -> Array | None:
        """Which environments have a row, [E]; or None if all are known to have one."""
        return present_in(self.batch.mask)

    @cached_property
    def _forward(self) -> Forward:
        x, mask = self.batch.safe_inputs, self.batch.mask
        rows = jax.tree.map(
            lambda leaf: leaf.reshape(math.prod(leaf.shape[:2]), *leaf.shape[2:]), x
        )
        is_real = None if mask is None else mask.reshape(-1)
        return self.model.apply(
            self.params, self._model_state, ops.split_batch(rows), self.key, is_real
        )

    @property
    def model_state(self) -> ModelState:
        """The model's batch statistics and the like, after the pass."""
        return None if self._model_state is None else self._forward.state

    @cached_property
    def outputs(self) -> Array:
        """f(x), [E, N, ...]."""
        outputs = self._forward.outputs
        return outputs.reshape(*self.batch.layout, *outputs.shape[1:])

    @cached_property
    def features(self) -> Array:
        """z, the inputs of the model's last layer, [E, N, D]."""
        return features_of(self._forward).reshape(*self.batch.layout, -1)

    @cached_property
    def losses(self) -> Array:
        """Each row's loss, and 0 on padding, [E, N]."""
        return self.losses_for(self.batch.y)

    def losses_for(self, y: Array, change: Callable[[Array], Array] = lambda f: f) -> Array:
        """`losses` against other targets, or after a change of the outputs.

        Args:
            y: The targets, [E, N, ...].
            change: A function that is applied to the outputs [E, N, ...] before the loss.

        Returns:
            Each row's loss, and 0 on padding, [E, N].
        """

        def of(outputs: Array) -> Array:
            return row_losses(self.loss_fn, change(outputs), y, self.batch.mask)

        if (members := self._forward.members) is None:
            return of(self.outputs)
        return jax.vmap(of, 2)(members.reshape(*self.batch.layout, *members.shape[1:])).mean(axis=0)

    @property
    def stages(self) -> list[Array]:
        """The model's `Forward.stages`, or else its features alone, each [E, N, ..., channels]."""
        stages = jax.tree.leaves(self._forward.stages) or [features_of(self._forward)]
        return [stage.reshape(*self.batch.layout, *stage.shape[1:]) for stage in stages]

    @cached_property
    def head_mask(self) -> Params:
        """True for each parameter that the outputs depend on and the features do not."""
        return head_mask(self.model, self.params, self._model_state, self.batch.inputs_of(0))

    @property
    def head(self) -> Head:
        """The model's last layer, which must be linear."""
        return Head.of(self.head_mask, self.params)

    @cached_property
    def values(self) -> Array:
        """R_e, each environment's mean loss, [E]."""
        return ops.masked_mean(self.losses, self.batch.mask)

    @cached_property
    def gradients(self) -> Params:
        """g_e, the gradient of R_e: the parameters' tree with leaves [E, ...].

        Each comes from a pass of its own, so batch norm sees one environment at a time.
        """

        def risk(params: Params, environment: Batch, key: Array | None) -> Array:
            batch = jax.tree.map(lambda leaf: leaf[None], environment)
            alone = Risks(self.model, self.loss_fn, params, batch)
            alone.key, alone._model_state = key, self._model_state
            return alone.values[0]

        keys = None if self.key is None else jax.random.split(self.key, self.batch.layout[0])
        self.require_labels()
        batch = with_stand_ins(self.batch.by_environment, self.present)
        gradients = jax.vmap(jax.grad(risk), (None, 0, 0))(self.params, batch, keys)
        return jax.tree.map(lambda leaf: fill_absent(leaf, self.present), gradients)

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


def with_stand_ins(batch: Batch, present: Array | None) -> Batch:
    """The batch with a copy of another environment for each that has no row.

    For passes over one environment, whose results are then dropped. Batch norm over no rows gives
    NaN, which would reach the other environments through a second derivative.
    """
    if present is None:
        return batch
    return take_environments(batch, jnp.where(present, jnp.arange(len(present)), present.argmax()))


def take_environments(batch: Batch, environments: Array) -> Batch:
    """The batch of the environments at these positions."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[environments], batch.by_environment)
