"""The networks and learners of the measurements in docs/continual.md, which has the commands.

As a config file, it runs online EWC as Hsu et al. measured it on domain-incremental Split-MNIST.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from ood_jax import nets
from ood_jax.algorithms import LwF, OnlineEWC


class TorchNet(nn.Module):
    """Two hidden layers of 400, which start as PyTorch's do."""

    outputs: int

    @nn.compact
    def __call__(self, x):
        x = x.reshape(len(x), -1)
        for layer, width in enumerate((400, 400, self.outputs)):

            def initial(key, shape, dtype, bound=x.shape[1] ** -0.5):
                return jax.random.uniform(key, shape, dtype, -bound, bound)

            x = nn.Dense(width, kernel_init=initial, bias_init=initial)(nn.relu(x) if layer else x)
        return x


class PaddedNet(TorchNet):
    """Hsu et al.'s network, which pads and standardises the images."""

    def __call__(self, x):
        return super().__call__((jnp.pad(x, ((0, 0), (2, 2), (2, 2), (0, 0))) - 0.1) / 0.2752)


class Centred(nn.Module):
    """The built-in MLP, for signals that `scale=true` leaves in a narrow band around a half."""

    outputs: int

    @nn.compact
    def __call__(self, x):
        return nets.MLP(self.outputs)(8 * (x - 0.5))


class LikeliestEWC(OnlineEWC):
    """Squares the gradient of each row's likeliest label, where `ewc` averages over the labels.

    Hsu et al., "Re-evaluating Continual Learning Scenarios", 2018. Their weight is 700, and their
    penalty has no half. They take all of a task's rows, and this takes 1,024.
    """

    ewc_weight: float = 1400.0

    def fisher(self, key, state, samples):
        def likeliest(params, row):
            return jax.nn.log_softmax(self.forward(params, state, row).outputs).max()

        def add(total, one):
            row = samples._replace(x=one[0][None], y=samples.y[:1], mask=None)
            gradient = jax.grad(likeliest)(state.params, row)
            return jax.tree.map(lambda t, g: t + one[1] * g**2, total, gradient), None

        rows = samples.x, samples.weights / samples.weights.sum()
        return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, state.params), rows)[0]


class CountingTeacher(NamedTuple):
    params: Any
    model_state: Any
    is_seen: Any
    tasks_done: Any


class SharingLwF(LwF):
    """In task t, the labels have 1 / t of the loss, and the distillation has the rest.

    Van de Ven and Tolias, "Generative replay with feedback connections as a general strategy for
    continual learning", 2018.
    """

    def init_extra(self, state):
        done = jnp.zeros(()) if state.extra is None else state.extra.tasks_done + 1
        return CountingTeacher(*super().init_extra(state), done)

    def penalty(self, params, state, samples, logits):
        return state.extra.tasks_done * super().penalty(params, state, samples, logits)

    def loss(self, key, params, state, samples):
        loss, forward = super().loss(key, params, state, samples)
        return loss / (state.extra.tasks_done + 1), forward


def get_config():
    stream = {"scenario": "domain", "batch_size": 128, "epochs": 4, "seeds": 3}
    return {"learners": (LikeliestEWC,), "model": PaddedNet, **stream}
