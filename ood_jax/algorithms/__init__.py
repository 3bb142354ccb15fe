"""Learners: frozen pytrees with `init`, `step` and `predict`, whose hyperparameters vmap.

Whatever says how a model is trained belongs here. `core` is what methods are built from, `methods`
has their families, and `contrib` those kept for comparison. `calibrated`, `games` and `continual`
train in other ways than by steps on batches of environments. Import every name from this package.
"""

from ood_jax.algorithms.calibrated.borrowing import fit_borrowing
from ood_jax.algorithms.calibrated.cross_fitting import cross_fitted_calibration
from ood_jax.algorithms.calibrated.problem import GroupProblem
from ood_jax.algorithms.calibrated.rounds import CalibratedDRO
from ood_jax.algorithms.calibrated.theorems import (
    mixture_calibration,
    sample_weights,
    size_adjustment,
    stationary_mixture,
)
from ood_jax.algorithms.continual.lda import StreamingLDA
from ood_jax.algorithms.continual.learner import Samples, StreamLearner
from ood_jax.algorithms.continual.means import GLS, NearestMean
from ood_jax.algorithms.continual.networks import FineTuning
from ood_jax.algorithms.contrib.mixup import Mixup
from ood_jax.algorithms.contrib.mldg import MLDG
from ood_jax.algorithms.contrib.sd import SD
from ood_jax.algorithms.core.erm import ERM, Annealed
from ood_jax.algorithms.core.learner import Learner
from ood_jax.algorithms.core.models import LearnerState, LinearModel, Model
from ood_jax.algorithms.core.risks import PreparedBatch, Risks
from ood_jax.algorithms.core.search import Choice, Floor, LogUniform, OneMinusLogUniform, Uniform
from ood_jax.algorithms.core.stateful import Forward, NNXModel, StatefulModel
from ood_jax.algorithms.games.channels import Channel, GumbelSoftmax, Reinforce
from ood_jax.algorithms.games.game import Agents, ReferentialGame, Rollout
from ood_jax.algorithms.games.population import Population, PopulationState, lars
from ood_jax.algorithms.methods.gradients import IGA, ANDMask, Fish, Fishr, SANDMask
from ood_jax.algorithms.methods.invariance import IBERM, IBIRM, IRMv1, VREx
from ood_jax.algorithms.methods.linear import CLRG, ISRMean, ScreenedERM, WhitenedERM
from ood_jax.algorithms.methods.matching import CORAL, DANN, MMD
from ood_jax.algorithms.methods.robust import EQRM, ChiSquareDRO, CVaRDRO, GroupDRO
from ood_jax.algorithms.methods.two_stage import DFR, JTT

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
    "ScreenedERM",
    "StatefulModel",
    "StreamLearner",
    "StreamingLDA",
    "Uniform",
    "VREx",
    "WhitenedERM",
    "cross_fitted_calibration",
    "fit_borrowing",
    "lars",
    "mixture_calibration",
    "sample_weights",
    "size_adjustment",
    "stationary_mixture",
]
