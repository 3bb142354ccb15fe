"""The rates that a device can reach at best, and those that real chunks reach."""

import contextlib
import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ood_jax.check.cases import few_digits, trials_of
from ood_jax.ops.precision import product
from ood_jax.sweep import Evaluation, Trial
from ood_jax.sweep.cards import Card
from ood_jax.sweep.costs import Cost
from ood_jax.sweep.estimates import estimate
from ood_jax.sweep.stages.compile import Compiled, compile_jobs
from ood_jax.sweep.stages.execute import execute
from ood_jax.sweep.stages.identify import identify
from ood_jax.sweep.stages.plan import plan
from ood_jax.sweep.stages.size import Limits, size
from ood_jax.sweep.workdir import opened

_INTERVALS = 4


class Workload(NamedTuple):
    """Seeds of ERM in the domains study. Attributes beside `runs` are fields of its config."""

    model: str
    hidden: tuple[int, ...]
    batch_size: int
    eval_every: int
    runs: int
    precision: str = "float32"

    @property
    def name(self) -> str:
        return f"{self.runs} runs of {self.model}, {self.precision}"

    def trial(self) -> Trial:
        """On few images, so that an evaluation is a small part of an interval."""
        fields = {name: value for name, value in self._asdict().items() if name != "runs"}
        fields |= {"data": few_digits(), "test_envs": "blue", "min_rows": 0, "algorithms": "erm"}
        (trial,) = trials_of("domains", draws=1, steps=_INTERVALS * self.eval_every, **fields)
        return dataclasses.replace(trial, observer=None, contests=())


class Rate(NamedTuple):
    """The steps of single runs in a second, and what each costs if that could be counted."""

    steps: float
    cost: Cost | None


def workloads(platform: str, devices: int = 1) -> list[Workload]:
    """Sizes that fill one large card, or take all of a CPU's devices a moment."""
    if platform == "cpu":
        mlp = Workload("mlp", (256, 256), 64, 10, 2 * devices)
        return [mlp, Workload("cnn", (32, 64, 128), 8, 5, 2 * devices)]
    mlp = Workload("mlp", (1024, 1024), 256, 10, 32)
    cnn = Workload("mnist_cnn", (64, 128, 128, 128), 64, 10, 8)
    return [mlp, cnn, *(one._replace(precision="bfloat16") for one in (mlp, cnn))]


def measured_card(device: Any) -> Card:
    """Times large products of random matrices, and an addition to an array beyond any cache."""
    side, count = (1024, 2**26) if device.platform == "cpu" else (8192, 2**28)
    with jax.default_device(device):
        # Scaled so that a chain of products keeps its size. Zeros would be multiplied faster.
        values = np.random.default_rng(0).standard_normal((side, side), np.float32) / side**0.5
        matrix, half = jnp.asarray(values), jnp.asarray(values, jnp.bfloat16)
        add, zeros = jax.jit(jnp.add, donate_argnums=0), jnp.zeros(count, jnp.float32)
        return Card(
            kind=device.device_kind,
            memory=0,
            bytes_per_second=2 * 4 * count / _seconds(add, zeros, jnp.ones((), jnp.float32)),
            bfloat16_flops=2 * side**3 / _seconds(jax.jit(jnp.matmul), half, half),
            float32_flops=2 * side**3 / _seconds(jax.jit(product), matrix, matrix),
            hardware="",
        )


def rate(workload: Workload, devices: Sequence[Any], card: Card) -> Rate:
    """Times the chunks from one evaluation to the next, with the host's part.

    The card's rates are those of all the devices together.
    """
    events: list[tuple[int, float]] = []

    def note(evaluation: Evaluation) -> None:
        events.append((evaluation.step, time.perf_counter()))

    with opened(None) as folder:
        planned = plan(identify(workload.trial(), workload.runs), folder)
        compiled = compile_jobs(size(planned, Limits(devices)))
        with execute(compiled, math.inf, False, note) as execution:
            list(execution)
    if execution.stop.signal_number:
        raise KeyboardInterrupt
    cost = None
    # A back end may print its programs in a form that we cannot read, which is no fault of its.
    with contextlib.suppress(ValueError, LookupError):
        cost = step_cost(workload, compiled, card)
    return Rate(steps_a_second(events), cost)


def step_cost(workload: Workload, compiled: Compiled, card: Card) -> Cost | None:
    """Of one run's step with its share of the evaluations, as a dry run counts it."""
    with compiled.planned.identified.tracing():
        total = sum((estimate([job], card).cost * job.mesh.size for job in compiled.jobs), Cost())
    steps = workload.runs * _INTERVALS * workload.eval_every
    return total * (1 / steps) if total.flops else None


def steps_a_second(events: Sequence[tuple[int, float]]) -> float:
    """From the step and the time of each run's evaluations, less each chunk's first interval.

    >>> steps_a_second([(5, 9.0), (5, 9.0), (10, 11.0), (10, 11.0), (5, 30.0), (10, 31.0)])
    5.0
    """
    intervals = [[*group] for _, group in itertools.groupby(events, lambda event: event[0])]
    steps, seconds = 0, 0.0
    for before, after in itertools.pairwise(intervals):
        if (taken := after[0][0] - before[0][0]) > 0:
            steps, seconds = steps + taken * len(after), seconds + after[-1][1] - before[-1][1]
    return steps / seconds


def _seconds(step: Callable[..., Any], value: jax.Array, other: jax.Array, calls: int = 4) -> float:
    """The best of three times for `value = step(value, other)`, after one that compiles it."""
    times = []
    for _ in range(4):
        began = time.perf_counter()
        for _ in range(calls):
            value = step(value, other)
        value.block_until_ready()
        times.append((time.perf_counter() - began) / calls)
    return min(times[1:])
