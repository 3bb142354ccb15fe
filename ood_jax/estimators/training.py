"""Runs the domains study's trials for one seed, with programs that later fits can use again.

A sweep compiles for exactly its own shapes, which suits many runs and not many small fits.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ood_jax.data.splits import TEST
from ood_jax.errors import InputError
from ood_jax.estimators.predictor import Predictor, jitted
from ood_jax.progress import progress_bar
from ood_jax.studies.domains.experiment import for_prediction
from ood_jax.studies.shared.models import reads_quantities
from ood_jax.sweep import Experiment, SharedData, Trial
from ood_jax.sweep.experiment import generate, initial_state, run_interval
from ood_jax.sweep.observers import Lazy, filled

_LEAST_ROWS = 512
# Larger data trains for longer than it compiles, and padding it would take memory.
_MOST_PADDED_VALUES = 2**24


class Best(NamedTuple):
    """The checkpoint that the selection rule chose, with its trial's labels and its score."""

    predictor: Predictor
    labels: dict[str, Any]
    step: int
    score: float


def best_of(trials: list[Trial], seed: int, progress: bool) -> Best:
    """The winner of the trials' contest. As in a sweep, a run that diverges never wins."""
    example: Any = trials[0]
    learner = example.experiment.learner
    source = jax.device_put(_padded(example.data.source, reads_quantities(learner.model)))
    start, advance = jitted(_start, learner), jitted(_advance, learner)
    steps = len(trials) * example.experiment.steps
    with progress_bar("Fitting", steps, "steps", progress) as bar:
        runs = (_run(trial, seed, source, start, advance, bar.update) for trial in trials)
        best = max(filter(None, runs), key=lambda run: run.score, default=None)
    if best is None:
        raise InputError(
            "Training diverged, or no checkpoint has a validation score. Lower lr or the penalty's "
            "weight in hyperparameters, or look for extreme values in the data."
        )
    return best


def _run(
    trial: Any,
    seed: int,
    source: SharedData,
    start: Callable[..., Any],
    advance: Callable[..., Any],
    on_steps: Callable[[int], Any],
) -> Best | None:
    (contest,), learner = trial.contests, trial.experiment.learner
    # As arrays of fixed types, so that a default of 1 and a value of 0.5 share their program.
    experiment, key = jax.tree.map(np.asarray, trial.experiment), jax.random.key(seed)
    state, split = start(experiment, key, source)
    data, best, last = (source.arrays, split), None, 0
    for step in experiment.evaluation_steps:
        state, metrics, values, diverged = advance(experiment, key, state, data, last, step)
        on_steps(step - last)
        if diverged:
            return None
        on_host = Lazy(values, lambda name, own=values: np.asarray(own[name]))  # type: ignore[misc]
        recorded = {**jax.device_get(metrics), **trial.observer.measure(on_host)}
        entry = contest.best([step], {name: [value] for name, value in recorded.items()})
        if entry and (best is None or entry[0] > best[0]):
            best = float(entry[0]), step, on_host
        last = step
    if best is None:
        return None
    learner, like = learner.reporting, for_prediction(learner.reporting, learner.reported(state))
    if learner.fits_validation:  # `finish` gives the state another structure.
        like = jax.eval_shape(experiment.evaluate, key, state, data)["state"].tree
    score, step, values = best
    predictor = Predictor.of(learner, filled(like, values, "state/"), split.scaling, source.arrays)
    return Best(predictor, dict(trial.labels), step, score)


def _start(experiment: Experiment, key: Array, source: SharedData) -> tuple[Any, Any]:
    data = generate(source, key)
    return initial_state(experiment, key, data), data[1]


def _advance(*arguments: Any) -> tuple[Any, ...]:
    state, metrics, values = run_interval(*arguments, is_observed=True)  # type: ignore[misc]
    floats = [leaf for leaf in jax.tree.leaves(state) if jnp.issubdtype(leaf.dtype, jnp.inexact)]
    faults = [jnp.isnan(leaf).any() for leaf in floats]
    faults += [~jnp.isfinite(metric).all() for metric in metrics.values()]
    return state, metrics, values, functools.reduce(jnp.logical_or, faults)


def _padded(source: Any, as_quantities: bool) -> SharedData:
    """The data with unused rows up to a power of two, so that folds of unequal size compile once.

    The splitter deals the real rows as it would without them.
    """
    rows = source.arrays.as_quantities() if as_quantities else source.arrays
    count = len(rows.x)
    size = max(_LEAST_ROWS, 1 << (count - 1).bit_length())
    if size * rows.x[0].size > _MOST_PADDED_VALUES:
        return SharedData(rows, source.generator)

    def pad(name: str) -> np.ndarray:
        array = getattr(rows, name)
        widths = [(0, size - count)] + [(0, 0)] * (array.ndim - 1)
        return np.pad(array, widths, constant_values=TEST if name == "split" else 0)

    rows = rows.replace(**{name: pad(name) for name in ("x", "y", "env", "group", "split")})
    return SharedData(rows, _hiding_test(source.generator))


def _hiding_test(splitter: Any) -> Any:
    if hasattr(splitter, "splitter"):  # It only adds to what that splitter makes.
        return splitter.replace(splitter=_hiding_test(splitter.splitter))
    return splitter.replace(hides_test=np.asarray(True))
