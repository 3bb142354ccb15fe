"""Plan, execute and store many runs of any experiment. See docs/sweeps.md."""

from ood_jax.sweep.driver import Interrupted, dry_run, sweep
from ood_jax.sweep.experiment import Experiment, SharedData, generate, repeat, run
from ood_jax.sweep.records import FORMAT_VERSION, Record, Results
from ood_jax.sweep.trials import Trial, grid
from ood_jax.sweep.workdir import load

__all__ = [
    "FORMAT_VERSION",
    "Experiment",
    "Interrupted",
    "Record",
    "Results",
    "SharedData",
    "Trial",
    "dry_run",
    "generate",
    "grid",
    "load",
    "repeat",
    "run",
    "sweep",
]
