"""Trains a case on the devices under test, and compares its runs with their reference."""

import math
import pathlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ood_jax.check.cases import Case
from ood_jax.check.compare import Comparison, compare
from ood_jax.check.values import Values, from_engine, from_plain_runs
from ood_jax.sweep import Trial

# Enough that rare flips of a ReLU cannot reach the median run.
_LEAST_SEEDS = 15


class Bench:
    """Compares cases, and trains each only once.

    Args:
        devices: Those under test.
        cpu: Where the engine trains the reference. If None, plain runs on the first device do.
        folder: For temporary files.
    """

    def __init__(self, devices: Sequence[Any], cpu: Any, folder: pathlib.Path) -> None:
        self._devices, self._cpu, self._folder = devices, cpu, folder
        # A multiple, so that no device trains padding alone.
        self.seeds = math.ceil(_LEAST_SEEDS / len(devices)) * len(devices)
        self._trials: dict[Case, list[Trial]] = {}
        self._tested: dict[Case, list[Values]] = {}

    def compare(self, case: Case) -> Comparison:
        """How far the case's runs are from their reference."""
        if case.like:
            tested, reference = self.tested(case), self.tested(case.like)
        else:
            self._trials_of(case)
            with ThreadPoolExecutor(1) as beside:  # Most of the time is compiling, on one core.
                coming = beside.submit(self.reference, case)
                tested, reference = self.tested(case), coming.result()
        return compare(tested, reference, case.arrays, case.scores, case.allowed)

    def tested(self, case: Case) -> list[Values]:
        """The case's runs on the devices under test."""
        if case not in self._tested:
            trials, devices = self._trials_of(case), self._devices
            self._tested[case] = from_engine(trials, self.seeds, devices, case.devices_per_run)
        return self._tested[case]

    def reference(self, case: Case) -> list[Values]:
        """What they should be, for a case that is not `like` another."""
        trials = self._trials_of(case)
        if case.exact:
            return [case.exact()] * (len(trials) * self.seeds)
        if self._cpu is None:
            return from_plain_runs(trials, self.seeds, self._devices[0])
        return from_engine(trials, self.seeds, [self._cpu])

    def _trials_of(self, case: Case) -> list[Trial]:
        # Once, so that both sides get the same data and features.
        if case not in self._trials:
            self._trials[case] = case.trials(self._folder)
        return self._trials[case]
