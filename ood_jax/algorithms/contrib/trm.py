"""Transfer risk minimisation."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from ood_jax import ops
from ood_jax.algorithms.core import rows
from ood_jax.algorithms.core.erm import ERM, Direction, Evaluation, downhill
from ood_jax.algorithms.core.head import Head
from ood_jax.algorithms.core.models import LearnerState, Params
from ood_jax.algorithms.core.needs import Needs
from ood_jax.algorithms.core.risks import PreparedBatch, Risks
from ood_jax.algorithms.core.search import Floor, LogUniform, SearchSpace
from ood_jax.data import Batch
from ood_jax.ops.masked import mean_present, own_means
from ood_jax.ops.penalties import row_losses

_FITTING_STEPS, _FITTING_RATE, _SERIES_TERMS = 30, 0.1, 10


class TRM(ERM):
    """Adam on R, and from `anneal_step` also on mean_e [L_e - trm_weight (H_e^-1 dL_e) . dR_e].

    Each environment e has a head of its own, which first takes 30 steps of SGD at 0.1 on R_e. L_e
    is that head's risk on the other environments, under weights that grow with it at rate `eta`.
    The derivatives and the Hessian H_e of R_e are by that head's kernel. No gradient passes through
    H^-1 dL, which is 11 terms of the Neumann series, scaled so that it converges. `state.extra` has
    the heads and the logarithms of the weights. Xu and Jaakkola, "Learning Representations that
    Support Robust Transfer of Predictors", 2021.
    """

    trm_weight: float = 1e-4
    eta: float = 0.01
    anneal_step: int = 200

    search_space: ClassVar[SearchSpace] = {
        **ERM.search_space,
        "trm_weight": LogUniform(-5, 0),
        "eta": LogUniform(-3, -1),
        "anneal_step": Floor(LogUniform(0, 4)),
    }
    schedule: ClassVar[tuple[str, ...]] = ("anneal_step",)
    compares_environments: ClassVar[bool] = True
    needs = Needs.CLASSES | Needs.FEATURES | Needs.LINEAR_HEAD

    def first_extra(self, key: Array, state: LearnerState, batch: Batch) -> Any:
        head, count = self.head(state, batch.inputs_of(0)), batch.layout[0]
        return jax.tree.map(lambda leaf: jnp.stack([leaf] * count), head), jnp.zeros((count, count))

    def direction(self, key: Array, state: LearnerState, batch: Batch | PreparedBatch) -> Direction:
        def evaluate(params: Params) -> Evaluation:
            risks = self.risks(params, batch).during(state, key)
            terms, extra = jax.vmap(lambda *own: self._transfer(risks, *own))(
                jnp.arange(len(risks.values)), *state.extra
            )
            is_on = state.step >= self.anneal_step
            extra = optax.tree.where(is_on, extra, state.extra)
            value = self.mean_risk(risks) + is_on * mean_present(terms, risks.present)
            return value, (state.replace(model_state=risks.model_state, extra=extra), risks.values)

        return downhill(evaluate, state.params)

    def _transfer(self, risks: Risks, env: Array, head: Head, log_weights: Array) -> Any:
        """One environment's term, and its next head and weights."""
        batch, z = risks.batch, ops.zero_padding(risks.features, risks.batch.mask)
        fixed, is_real = jax.lax.stop_gradient(z), rows.is_real(batch).reshape(batch.layout)

        def values(head: Head, z: Array, envs: Any = slice(None)) -> Array:
            outputs, y = head(z[envs]), jnp.asarray(batch.y)[envs]
            outputs = outputs.reshape(len(y), *risks.outputs.shape[1:])
            return own_means(row_losses(risks.loss_fn, outputs, y, is_real[envs]), is_real[envs])

        def own_slope(head: Head, z: Array) -> Head:
            return jax.grad(lambda tried: values(tried, z, env[None])[0])(head)

        def fit(_: Array, old: Head) -> Head:
            return optax.tree.add_scale(old, -_FITTING_RATE, own_slope(old, fixed))

        head = jax.lax.fori_loop(0, _FITTING_STEPS, fit, head)
        weights = jax.nn.softmax(
            log_weights, where=is_real.any(axis=1) & (jnp.arange(len(z)) != env)
        )
        slope = jax.grad(lambda tried: jnp.sum(weights * values(tried, fixed)))(head).kernel
        curve = jax.linearize(
            lambda k: own_slope(head._replace(kernel=k), fixed).kernel, head.kernel
        )[1]
        # Half the features' mean squared length bounds the Hessian's eigenvalues.
        scale = 1 / jnp.maximum(own_means(jnp.sum(fixed**2, axis=2), is_real)[env] / 2, 1)
        series = jax.lax.fori_loop(
            0, _SERIES_TERMS, lambda _, v: slope + v - scale * curve(v), slope
        )
        weighted = weights * values(head, z)
        term = weighted.sum() - self.trm_weight * scale * jnp.vdot(
            series, own_slope(head, z).kernel
        )
        return term, (head, log_weights + self.eta * jax.lax.stop_gradient(weighted))
