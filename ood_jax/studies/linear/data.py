"""The data of a cell's runs, which each run generates from its own seed."""

from ood_jax.data import LinearProblem
from ood_jax.studies.linear.config import Cell


def generator_of(cell: Cell, effects_per_env: bool) -> LinearProblem:
    """The cell's problem. The oracle's has its spurious features shuffled in training too."""
    return cell.generator(effects_per_env=effects_per_env, oracle=cell.family == "oracle")
