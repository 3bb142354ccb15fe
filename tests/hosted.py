"""A host that sweeps random walks, set up as by the launcher. Its words: WORKDIR FAULT FLAGS."""

import os
import signal
import sys
import time

import jax
from walks import walks

from ood_jax.cpu import coordination
from ood_jax.errors import InputError
from ood_jax.launch import cluster, flags, runtime
from ood_jax.sweep import Interrupted, driver, hosts, sweep


def compile_for_ever(*_):
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(600)


def dawdle():
    if fault == "late":
        time.sleep(1.5 * flags.FLAGS.heartbeat_seconds)


def strike(evaluation):
    steps.append(evaluation.step if evaluation.labels["draw"] == 0 else 99)
    if (evaluation.labels["draw"], evaluation.step) != (0, 4):
        return
    dawdle()
    if fault.startswith("SIG"):
        signal.raise_signal(signal.Signals[fault])
    while fault == "outlasts" and not hosts.is_abandoned():
        time.sleep(0.05)


if __name__ == "__main__":  # pytest imports this file to look for doctests.
    (workdir, fault), _ = flags.parse(sys.argv[1:], [])
    events, steps = [], []
    jax.monitoring.register_event_listener(lambda name, **_: events.append(name.rpartition("/")[2]))

    if fault == "late":
        flags.FLAGS.cpu_devices = 1
    if fault == "compiling":
        driver.compile_jobs = compile_for_ever
    if fault == "moved":  # As if JAX's private names had.
        coordination._state = object
    if fault == "gpus":
        cluster._visible_gpus = lambda: (4, "the same four")
    try:
        runtime.configure()
        with cluster.telling_others():
            dawdle()
            results = sweep(walks(), 2, workdir=workdir, on_evaluation=strike, chunk_size=2)
    except (InputError, Interrupted) as error:
        sys.exit(str(error))
    print(f"trained={results.effort.runs} retrained={results.effort.retrained}")
    print(f"compiled={events.count('cache_misses')} cached={events.count('cache_hits')}")
    print(f"resumed={min(steps, default=0) > 4}")
    print(f"gpus={jax.config.values['jax_cuda_visible_devices']}")
