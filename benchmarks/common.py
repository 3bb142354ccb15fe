"""What the benchmarks share: the cores, PyTorch's workers, timed commands and the result rows.

Each side keeps every core busy, PyTorch with one process per core, and they take turns, so that a
busy machine slows both. Times are CPU times unless a row says otherwise.
"""

import atexit
import concurrent.futures
import functools
import importlib
import multiprocessing
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

CORES = len(os.sched_getaffinity(0))
BATCHED = "batched PyTorch"
LAUNCHER = ("-m", "ood_jax.launch")
_SPAWN = multiprocessing.get_context("spawn")


def use_cpu() -> None:
    """A JAX device per core and a compilation cache, as the launchers have."""
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", CORES)
    atexit.register(shutil.rmtree, cache := tempfile.mkdtemp())
    jax.config.update("jax_compilation_cache_dir", cache)


def torch_seconds(module: str, *arguments: Any) -> float:
    """The mean of `module.cpu_seconds(*arguments)`, run on every core at once."""
    workers = [_torch_pool().submit(_call_baseline, module, *arguments) for _ in range(CORES)]
    return statistics.mean(worker.result() for worker in workers)


@functools.cache
def _torch_pool() -> concurrent.futures.Executor:
    return concurrent.futures.ProcessPoolExecutor(CORES, _SPAWN)


def _call_baseline(module: str, *arguments: Any) -> float:
    return importlib.import_module(module).cpu_seconds(*arguments)


def peak_gigabytes(function: Callable[..., object], *arguments: Any) -> float:
    """Of a new process that makes this call. Its peak starts from ours, so ask before using JAX."""
    with concurrent.futures.ProcessPoolExecutor(1, _SPAWN) as pool:
        return pool.submit(_peak_after, function, *arguments).result()


def _peak_after(function: Callable[..., object], *arguments: Any) -> float:
    function(*arguments)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


class Finished(NamedTuple):
    """A command's wall time, peak memory and output."""

    seconds: float
    gigabytes: float
    lines: list[str]


def timed_python(*arguments: str, cache: str, python: str = sys.executable) -> Finished:
    """Runs Python with its compilation cache in this folder."""
    variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    command, began = [python, *arguments], time.perf_counter()
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as child:
        lines = child.stdout.read().splitlines()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return Finished(time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9, lines)


def report_ratio(
    name: str, theirs: ArrayLike, ours: ArrayLike, target: float | None, baseline: str = "PyTorch"
) -> None:
    """Prints the medians of paired rounds' seconds, and how many times as fast we are."""
    ratios = np.divide(theirs, ours)
    ratio = np.median(ratios)
    times = f"{baseline} {_duration(np.median(theirs))}", _duration(np.median(ours))
    spread = f"{_rounded(ratio)} ({_rounded(ratios.min())} to {_rounded(ratios.max())})"
    _row(name, *times, spread, _verdict(_rounded(target), ratio >= target) if target else "")


def report_cost(name: str, value: float, unit: str, limit: float | None = None) -> None:
    """Prints a figure that has no baseline."""
    verdict = _verdict(f"{limit:g} {unit}", value <= limit) if limit else ""
    _row(name, "", f"{_rounded(value)} {unit}", "", verdict)


def _row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _verdict(target: str, is_met: bool) -> str:
    return target if is_met else f"{target}, missed"


def _rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{_rounded(scale * seconds)} {unit}"
