"""What a compiled sweep would cost a card: each call's kernels, as often as the sweep runs them."""

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ood_jax.on_disk import OnDisk
from ood_jax.sweep import hlo
from ood_jax.sweep.cards import Card
from ood_jax.sweep.costs import Cost, cost
from ood_jax.sweep.experiment import BLOCKS_SCOPE, STEPS_SCOPE, Data, generate, initial_state
from ood_jax.sweep.groups import Program, Source
from ood_jax.sweep.rounds import ROUNDS_SCOPE
from ood_jax.sweep.stages.jobs import Executable, Job
from ood_jax.sweep.streaming import StreamingExperiment
from ood_jax.window import Window

# The outermost loop of a scope. Batching wraps a scope's name in brackets.
_LOOP = re.compile(rf"({STEPS_SCOPE}|{BLOCKS_SCOPE})\)*/(?:(?!while).)*while$")


class Estimate(NamedTuple):
    """The work of all chunks, which follow one another while their devices work side by side.

    Attributes:
        cost: What it costs each device.
        rows_read: The most rows that the host reads from disk for chunks that stream.
    """

    cost: Cost
    rows_read: int


def estimate(jobs: list[Job], card: Card) -> Estimate:
    """Counts every step, and every block of a `StreamingExperiment`'s evaluations.

    Any other loop whose length depends on the data counts once.
    """
    parsed = functools.cache(lambda executable: hlo.parse(executable.result().as_text()))
    blocks_of = _block_counter()

    @functools.cache
    def call(executable: Executable, steps: float = 1, blocks: int = 1) -> Cost:
        lengths = {STEPS_SCOPE: steps, BLOCKS_SCOPE: blocks}

        def turns(loop: hlo.Instruction) -> float:
            return lengths.get(kind_of(loop), 1) / steps_in_turn(loop)

        return cost(parsed(executable), card, turns)

    total, rows_read = Cost(), 0
    for job in jobs:
        for block in job.layout.blocks:
            total += call(job.generator) if job.generator else Cost()
            for program, start in block[0]:
                runs = [row[program, start][0] for row in block]
                steps = program.example.steps - start
                intervals = sum(step > start for step in program.example.evaluation_steps)
                blocks = max(blocks_of(program, run.trial.source) for run in runs)
                calls = [job.programs[program]]
                if stream := job.streams.get(program):
                    calls += [stream.open, stream.blocks, stream.close]
                    reads = stream.reads.result().out_info
                    each = steps * _rows(reads.steps) + intervals * blocks * _rows(reads.blocks)
                    rows_read += each * len({(run.trial.source, run.seed) for run in runs})
                for executable in calls:
                    total += call(executable, steps / intervals, blocks) * intervals
    return Estimate(total, rows_read)


def kind_of(loop: hlo.Instruction) -> str:
    """`STEPS_SCOPE` for the loop over steps, `BLOCKS_SCOPE` for an evaluation's, or else ""."""
    match = _LOOP.search(loop.scope)
    return match[1] if match else ""


def steps_in_turn(loop: hlo.Instruction) -> int:
    """The length of a round if the loop is that of `repeat_in_rounds`, and otherwise 1."""
    match = re.search(rf"{ROUNDS_SCOPE}(\d+)\)*/while$", loop.scope)
    return int(match[1]) if match else 1


def _rows(positions: list[Any]) -> int:
    return sum(shape.shape[-1] for shape in positions)


def _block_counter() -> Callable[[Program, Source], int]:
    """A function that finds the blocks of an evaluation, from the split of seed 0.

    It runs on this machine, but reads no row from disk, and the compiler drops the model.
    """

    @jax.jit
    def count(experiment: StreamingExperiment, source: Data) -> jax.Array:
        key = jax.random.key(0)
        data = generate(source, key)
        return experiment.open_evaluation(key, initial_state(experiment, key, data), data).blocks

    @functools.cache
    def blank(source: OnDisk) -> Window:
        return Window(source, stand_in=lambda rows: jnp.zeros((*rows.shape, *source.shape[1:])))

    @functools.cache
    def blocks_of(program: Program, source: Source) -> int:
        if not (isinstance(program.example, StreamingExperiment) and program.example.can_stream):
            return 1
        data = jax.tree.map(lambda a: blank(a) if isinstance(a, OnDisk) else a, source.data)
        return int(count(program.example, data))

    return blocks_of
