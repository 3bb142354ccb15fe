"""Plan, execute and store many runs of any experiment. See docs/sweeps.md.

The engine knows nothing of machine learning. `driver.py` passes a sweep down the line in `stages/`.
The other files hold what the stages share: experiments and trials, the ids of runs, the batched
functions, and the workdir with its records, checkpoints and kept models.
"""

from ood_jax.on_disk import OnDisk, OnHost
from ood_jax.sweep.cards import described_devices
from ood_jax.sweep.driver import Interrupted, dry_run, sweep
from ood_jax.sweep.experiment import Experiment, HostExperiment, SharedData, generate, repeat, run
from ood_jax.sweep.kept import Kept
from ood_jax.sweep.observers import Contest, Evaluation, Observer, Unrecorded, filled, named_leaves
from ood_jax.sweep.races import Race
from ood_jax.sweep.records import FORMAT_VERSION, Record, Results
from ood_jax.sweep.streaming import Opened, StreamingExperiment
from ood_jax.sweep.tensorboard import TensorBoard
from ood_jax.sweep.trials import Trial, grid
from ood_jax.sweep.workdir import load
from ood_jax.window import take_rows

__all__ = [
    "FORMAT_VERSION",
    "Contest",
    "Evaluation",
    "Experiment",
    "HostExperiment",
    "Interrupted",
    "Kept",
    "Observer",
    "OnDisk",
    "OnHost",
    "Opened",
    "Race",
    "Record",
    "Results",
    "SharedData",
    "StreamingExperiment",
    "TensorBoard",
    "Trial",
    "Unrecorded",
    "described_devices",
    "dry_run",
    "filled",
    "generate",
    "grid",
    "load",
    "named_leaves",
    "repeat",
    "run",
    "sweep",
    "take_rows",
]
