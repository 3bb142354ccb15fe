"""Reading the models that a sweep kept, with a clear reason where there are none."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath
from flax import traverse_util

from ood_jax import sweep
from ood_jax.analysis import Chosen, Setting
from ood_jax.errors import InputError, choose, require_count
from ood_jax.sweep.kept import Place
from ood_jax.sweep.stages.keep import tie
from ood_jax.sweep.workdir import Workdir

_LOGGER = logging.getLogger(__name__)


def finished_sweep(workdir: epath.PathLike, study: str) -> sweep.Results:
    """The results in a workdir, which must be this study's and complete."""
    results = sweep.load(workdir)
    if (found := results.about.get("study")) != study:
        raise InputError(f"{workdir} holds {f'the {found}' if found else 'no'} study, not {study}.")
    if results.missing:
        raise InputError(
            f"The sweep in {workdir} lacks {results.missing:,} of {results.status.size:,} runs, so "
            "no model is chosen yet. Run its command again to finish it."
        )
    return results


def no_models(workdir: epath.PathLike) -> InputError:
    """The error for a finished sweep without its models."""
    return InputError(
        f"{workdir} holds no models: an earlier release of ood_jax wrote it, or its last launch "
        "was stopped just before the end. Run the study's command again. With --reuse_stale, an "
        "earlier release's results stay, and only the chosen runs are trained again."
    )


def kept_arrays(workdir: epath.PathLike, place: Place) -> dict[str, np.ndarray]:
    """The arrays in a chosen run's file."""
    folder = Workdir(workdir)
    if (kept := folder.shelf.read(place)) is None:
        if not folder.shelf.places():
            raise no_models(workdir)
        raise InputError(
            f"{folder.path}/models/{place.name} is missing or damaged. Run the study's command "
            "again, which trains that run anew."
        )
    if kept.retrained == "different":
        _LOGGER.warning("This model was trained again, and its scores differ from the report's.")
    return kept.arrays


def chosen_run(
    results: sweep.Results, settings: Sequence[Setting], wanted: Mapping[str, Any], seed: int
) -> Chosen:
    """The reported run of the one setting that has these labels. None stands for any value."""
    require_count("seed", seed, minimum=0, maximum=max(results.seeds))
    for label, value in wanted.items():
        if value is not None:
            name = choose(str(value), _values(settings, label), label)
            settings = [one for one in settings if str(one.labels[label]) == name]
    for label in wanted:
        if len(values := _values(settings, label)) > 1:
            raise InputError(
                f"There are several models. Set {label} to one of: {', '.join(values)}."
            )
    if (chosen := settings[0].chosen[results.seeds.index(seed)]) is None:
        raise InputError(f"There is no model of seed {seed}, as its run diverged.")
    return chosen


def _values(settings: Iterable[Setting], label: str) -> list[str]:
    return list(dict.fromkeys(str(one.labels[label]) for one in settings))


def code_of(name: str, built_in: Iterable[str], own: Any) -> Any:
    """What to build: a built-in name, or the user's own code, which a workdir never supplies."""
    if name in built_in:
        return name
    if own is None:
        raise InputError(
            f"{name} is your own, and its code is neither stored nor run unasked. Pass it again as "
            "`own`, in any form that the config takes."
        )
    return own


def nested(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, Any]:
    """The arrays under that prefix, as Flax's nested dicts."""
    own = {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}
    return traverse_util.unflatten_dict(own, sep="/")


def final_models(trials: Iterable[sweep.Trial]) -> list[sweep.Trial]:
    """The trials, each keeping its last unrecorded values until the sweep has chosen among them.

    One draw is chosen for all seeds together, so no run can tell by itself that it has lost.
    """

    def keeping(trial: sweep.Trial) -> sweep.Trial:
        last = trial.experiment.steps - 1
        contest = sweep.Contest(repr(trial.labels), tie, last)
        return dataclasses.replace(trial, observer=sweep.Observer(None), contests=[contest])

    return [*map(keeping, trials)]
