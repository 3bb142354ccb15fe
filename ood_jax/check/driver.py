"""The course of the check. No part's error ends it."""

import contextlib
import pathlib
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import jax
from etils import epath

from ood_jax.check import machine, speed
from ood_jax.check.cases import CASES, Case
from ood_jax.check.numbers import Bench
from ood_jax.check.report import CPU_ALONE, FAILED, NOT_CHECKED, PASSED, Findings, Outcome
from ood_jax.sweep.cards import card_of
from ood_jax.sweep.outputs import write_outputs

REPORT_FILE = "check.md"
_LONGEST_ERROR = 600


def check(workdir: epath.PathLike, cases: Sequence[Case] = CASES, timed: bool = True) -> Findings:
    """Checks this host's devices, and keeps the report so far in the workdir's check.md.

    Args:
        workdir: A folder or a bucket. A check.md there that is not ours is set aside.
        cases: What to compare.
        timed: Whether to measure the speed too.
    """
    course = _Course(epath.Path(workdir).expanduser())
    findings = course.findings
    devices: Sequence[Any] = []
    with course.part("JAX's start"):
        devices = jax.local_devices()
    with course.part("the machine"):
        findings.machine = machine.facts(devices)
    if devices:
        on_cpu = devices[0].platform == "cpu"
        findings.subject = CPU_ALONE if on_cpu else devices[0].device_kind
        findings.card, findings.warning = card_of(devices[0]), machine.unused_accelerator(devices)
        if findings.warning:
            print(findings.warning, file=sys.stderr)
            is_meant = jax.config.values["jax_platforms"] == "cpu"
            findings.outcomes.append(Outcome("accelerator", NOT_CHECKED if is_meant else FAILED))
        workloads = speed.workloads(devices[0].platform, len(devices)) if timed else []
        course.total = len(cases) + timed + len(workloads)
        _compare(course, cases, devices)
        if timed:
            # One CPU device's product uses every core, and so do the chunks of all of them.
            _time(course, workloads, devices if on_cpu else devices[:1])
    course.save(running=None)
    return findings


class _Course:
    """Shows and stores the progress, and turns a part's error into an outcome."""

    def __init__(self, folder: epath.Path) -> None:
        self.findings, self.total = Findings(), 0
        self._folder, self._count, self._began = folder, 0, time.monotonic()

    def save(self, running: str | None) -> None:
        self.findings.running = running
        write_outputs(self._folder, {REPORT_FILE: self.findings.to_markdown()})

    @contextlib.contextmanager
    def part(self, name: str) -> Iterator[None]:
        self.save(running=name)  # A faulty driver may end the process.
        if self.total:
            self._count, seconds = self._count + 1, time.monotonic() - self._began
            print(f"[{seconds:3.0f} s] {self._count} of {self.total}: {name}", file=sys.stderr)
        try:
            yield
        except Exception as error:
            self.findings.outcomes.append(_of_error(name, error))


def _compare(course: _Course, cases: Sequence[Case], devices: Sequence[Any]) -> None:
    cpu = _cpu_beside(devices)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(devices, cpu, pathlib.Path(folder))
        usual = "plain runs" if cpu is None else "the CPU"
        for case in cases:
            with course.part(case.name):
                course.findings.outcomes.append(_outcome(case, bench, usual, len(devices)))


def _outcome(case: Case, bench: Bench, usual: str, devices: int) -> Outcome:
    if devices < case.devices_per_run:
        return Outcome(case.name, NOT_CHECKED, remark=f"It needs {case.devices_per_run} devices.")
    reference = case.like.name if case.like else "NumPy" if case.exact else usual
    if (comparison := bench.compare(case)).agrees:
        return Outcome(case.name, PASSED, reference, comparison)
    remark = f"The array that differs most is {comparison.array}."
    return Outcome(case.name, FAILED, reference, comparison, remark)


def _time(course: _Course, workloads: Sequence[speed.Workload], devices: Sequence[Any]) -> None:
    findings = course.findings
    with course.part("the limits of speed"):
        findings.measured = speed.measured_card(devices[0])
    if card := findings.card or findings.measured:
        for workload in workloads:
            with course.part(workload.name):
                findings.rates[workload] = speed.rate(workload, devices, card)


def _cpu_beside(devices: Sequence[Any]) -> Any:
    """None if they are CPUs themselves, or if JAX was started without one."""
    with contextlib.suppress(RuntimeError):
        return None if devices[0].platform == "cpu" else jax.local_devices(backend="cpu")[0]
    return None


def _of_error(name: str, error: Exception) -> Outcome:
    cause = error if isinstance(error, ModuleNotFoundError) else error.__cause__
    package = (cause.name or "") if isinstance(cause, ModuleNotFoundError) else ""
    # With a dot, the package is there and has changed, which is a fault.
    if package and "." not in package:
        return Outcome(name, NOT_CHECKED, remark=f"The package {package} is not installed.")
    frames = traceback.extract_tb(error.__traceback__)
    ours = [one for one in frames if "ood_jax" in pathlib.Path(one.filename).parts] or frames
    place = f"{pathlib.Path(ours[-1].filename).name}, line {ours[-1].lineno}"
    message = machine.anonymous(str(error))[:_LONGEST_ERROR]
    return Outcome(name, FAILED, remark=f"{type(error).__name__} at {place}: {message}")
