"""Learners: frozen pytrees with `init`, `step` and `predict`, whose hyperparameters vmap."""

from ood_jax.algorithms.and_mask import ANDMask
from ood_jax.algorithms.clrg import CLRG
from ood_jax.algorithms.erm import ERM
from ood_jax.algorithms.ib import IBERM, IBIRM
from ood_jax.algorithms.iga import IGA
from ood_jax.algorithms.irm import IRMv1
from ood_jax.algorithms.isr import ISRMean
from ood_jax.algorithms.learner import Learner, LearnerState
from ood_jax.algorithms.models import LinearModel, Model
from ood_jax.algorithms.risks import PreparedBatch, Risks
from ood_jax.algorithms.sd import SD
from ood_jax.algorithms.search import LogUniform, OneMinusLogUniform, Uniform
from ood_jax.algorithms.whitened import WhitenedERM

__all__ = [
    "CLRG",
    "ERM",
    "IBERM",
    "IBIRM",
    "IGA",
    "SD",
    "ANDMask",
    "IRMv1",
    "ISRMean",
    "Learner",
    "LearnerState",
    "LinearModel",
    "LogUniform",
    "Model",
    "OneMinusLogUniform",
    "PreparedBatch",
    "Risks",
    "Uniform",
    "WhitenedERM",
]
