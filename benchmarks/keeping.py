"""The CPU time that keeping the chosen models adds to a sweep of the domains study.

    python benchmarks/keeping.py heart.csv disease hospital [ROUNDS]

It times the sweep with and without its contests, model files, model.json and predictions. One draw
is the worst case, since every reported run is then kept. Importing, compiling and the report are
not timed, as they would hide the cost. On a busy machine a sweep's time swings by more than that
cost, so the time inside the code that keeps is given too.
"""

import contextlib
import dataclasses
import gc
import sys
import tempfile
import time
from collections.abc import Iterator
from unittest import mock

import jax
import numpy as np
from etils import epath

from ood_jax import sweep
from ood_jax.studies import domains
from ood_jax.studies.domains.report import predictions
from ood_jax.studies.domains.report.models import Exporter
from ood_jax.sweep.outputs import write_outputs
from ood_jax.sweep.stages.keep import Keeper
from ood_jax.sweep.stages.observe import Watch

KEEPING = [
    *((Keeper, name) for name in ("__init__", "offer", "delete_beaten", "settle")),
    (Watch, "note"),
    (Exporter, "__call__"),
    (predictions, "_file"),
]


@contextlib.contextmanager
def calls_timed() -> Iterator[list[float]]:
    """The CPU seconds of each call to `KEEPING`."""
    spent: list[float] = []

    def timed(function):
        def call(*args, **kwargs):
            start = time.thread_time()
            result = function(*args, **kwargs)
            spent.append(time.thread_time() - start)
            return result

        return call

    with contextlib.ExitStack() as stack:
        for owner, name in KEEPING:
            stack.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name))))
        yield spent


def seconds(config: domains.Config, keeps: bool) -> tuple[float, float]:
    """Of the whole sweep, and inside `KEEPING`."""
    plan = domains.trials.plan(config, exporters=[Exporter, predictions.predictions_exporter])
    trials = [one if keeps else dataclasses.replace(one, contests=()) for one in plan.trials]
    options = {"about": domains.STUDY.about(config), "progress": False}
    gc.collect()  # A full collection takes longer than keeping, and would fall in any sweep.
    with tempfile.TemporaryDirectory() as workdir, calls_timed() as spent:
        start = time.process_time()
        chosen = domains.STUDY.chosen if keeps else None
        results = sweep.sweep(trials, config.seeds, workdir=workdir, chosen=chosen, **options)
        if keeps:
            write_outputs(epath.Path(workdir), plan.export(results))
        return time.process_time() - start, sum(spent)


def main(data: str, label: str, env: str, rounds: int) -> None:
    for rule in ("training_domain", "leave_one_domain_out"):
        settings = {"algorithms": "erm", "seeds": 3, "draws": 1, "steps": 1000, "eval_every": 100}
        config = domains.Config(data=data, label=label, env=env, selection=rule, **settings)
        seconds(config, keeps=True)
        order = np.array([False, True, True, False] * rounds)  # A steady drift cancels.
        times, inside = np.transpose([seconds(config, keeps) for keeps in order])
        bare, kept = times[~order], times[order]
        print(f"{rule}: {bare.round(2)} s without, {kept.round(2)} s with")
        whole, share = kept.sum() / bare.sum() - 1, inside[order].sum() / bare.sum()
        print(f"  {whole:+.1%} in all, and {share:.1%} inside the code that keeps", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        jax.config.update("jax_compilation_cache_dir", cache)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        main(*sys.argv[1:4], int(sys.argv[4]) if sys.argv[4:] else 3)
