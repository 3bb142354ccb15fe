"""Batches of environments, and generators that turn a key into them."""

from ood_jax.data.batch import Batch, stack_environments
from ood_jax.data.linear import LINEAR_PROBLEMS, LinearData, LinearProblem, linear_problem

__all__ = [
    "LINEAR_PROBLEMS",
    "Batch",
    "LinearData",
    "LinearProblem",
    "linear_problem",
    "stack_environments",
]
