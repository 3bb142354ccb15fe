"""Learners: frozen pytrees with `init`, `step` and `predict`, whose hyperparameters vmap."""

from ood_jax.algorithms.and_mask import ANDMask, SANDMask
from ood_jax.algorithms.calibrated.cross_fitting import cross_fitted_calibration
from ood_jax.algorithms.calibrated.problem import GroupProblem
from ood_jax.algorithms.calibrated.rounds import CalibratedDRO
from ood_jax.algorithms.calibrated.theorems import (
    mixture_calibration,
    sample_weights,
    size_adjustment,
    stationary_mixture,
)
from ood_jax.algorithms.clrg import CLRG
from ood_jax.algorithms.continual.lda import StreamingLDA
from ood_jax.algorithms.continual.learner import Samples, StreamLearner
from ood_jax.algorithms.continual.means import GLS, NearestMean
from ood_jax.algorithms.continual.networks import FineTuning
from ood_jax.algorithms.core.annealed import Annealed
from ood_jax.algorithms.core.erm import ERM
from ood_jax.algorithms.core.learner import Learner
from ood_jax.algorithms.core.models import LinearModel, Model
from ood_jax.algorithms.core.risks import PreparedBatch, Risks
from ood_jax.algorithms.core.search import Choice, Floor, LogUniform, OneMinusLogUniform, Uniform
from ood_jax.algorithms.core.state import LearnerState
from ood_jax.algorithms.core.stateful import Forward, NNXModel, StatefulModel
from ood_jax.algorithms.dann import DANN
from ood_jax.algorithms.dfr import DFR
from ood_jax.algorithms.dro import ChiSquareDRO, CVaRDRO, GroupDRO
from ood_jax.algorithms.eqrm import EQRM
from ood_jax.algorithms.fish import Fish
from ood_jax.algorithms.fishr import Fishr
from ood_jax.algorithms.games.channels import Channel, GumbelSoftmax, Reinforce
from ood_jax.algorithms.games.game import Agents, ReferentialGame, Rollout
from ood_jax.algorithms.games.lars import lars
from ood_jax.algorithms.games.population import Population, PopulationState
from ood_jax.algorithms.ib import IBERM, IBIRM
from ood_jax.algorithms.iga import IGA
from ood_jax.algorithms.irm import IRMv1
from ood_jax.algorithms.isr import ISRMean
from ood_jax.algorithms.jtt import JTT
from ood_jax.algorithms.matching import CORAL, MMD
from ood_jax.algorithms.mixup import Mixup
from ood_jax.algorithms.mldg import MLDG
from ood_jax.algorithms.sd import SD
from ood_jax.algorithms.vrex import VREx
from ood_jax.algorithms.whitened import WhitenedERM

__all__ = [
    "CLRG",
    "CORAL",
    "DANN",
    "DFR",
    "EQRM",
    "ERM",
    "GLS",
    "IBERM",
    "IBIRM",
    "IGA",
    "JTT",
    "MLDG",
    "MMD",
    "SD",
    "ANDMask",
    "Agents",
    "Annealed",
    "CVaRDRO",
    "CalibratedDRO",
    "Channel",
    "ChiSquareDRO",
    "Choice",
    "FineTuning",
    "Fish",
    "Fishr",
    "Floor",
    "Forward",
    "GroupDRO",
    "GroupProblem",
    "GumbelSoftmax",
    "IRMv1",
    "ISRMean",
    "Learner",
    "LearnerState",
    "LinearModel",
    "LogUniform",
    "Mixup",
    "Model",
    "NNXModel",
    "NearestMean",
    "OneMinusLogUniform",
    "Population",
    "PopulationState",
    "PreparedBatch",
    "ReferentialGame",
    "Reinforce",
    "Risks",
    "Rollout",
    "SANDMask",
    "Samples",
    "StatefulModel",
    "StreamLearner",
    "StreamingLDA",
    "Uniform",
    "VREx",
    "WhitenedERM",
    "cross_fitted_calibration",
    "lars",
    "mixture_calibration",
    "sample_weights",
    "size_adjustment",
    "stationary_mixture",
]
