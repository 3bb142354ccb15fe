"""Part of stage 5: trains the runs of races from rung to rung, and drops those that lose.

A ranking reads nothing but the rivals' evaluations up to the rung, which their records and
checkpoints hold. So a sweep that is stopped and launched again drops the same runs.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax

from ood_jax.sweep.checkpoints import Observed
from ood_jax.sweep.groups import Program, Run, by_race
from ood_jax.sweep.races import rungs_of, survivors
from ood_jax.sweep.stages.execute import Execution, Trained

Rivals = list[Run]  # All of a race on one seed, finished or not, in the sweep's order.


def raced(execution: Execution) -> Iterator[Trained]:
    """The execution's training. What is at a rung must be saved before the next is asked for."""
    to_do = execution.compiled.planned.runs_by_id()
    racing = [run for run in to_do.values() if run.trial.race]
    if not racing:
        yield from execution
        return
    yield from execution.run_on_host()
    yield from execution.run_part([run for run in to_do.values() if not run.trial.race])
    for heat in _heats(execution, racing):
        yield from _Heat(execution, heat, to_do).run()


def _heats(execution: Execution, racing: list[Run]) -> Iterator[list[Rivals]]:
    """As few races at a time as fill a chunk at the end, since all their states wait at a rung."""
    entrants = by_race(execution.compiled.planned.identified.distinct.values())
    rows = {program: job.layout.rows for job in execution.compiled.jobs for program in job.programs}
    races: dict[Program, list[Rivals]] = {}
    entries = {(run.trial.race.name, run.seed): run for run in racing if run.trial.race}
    for (name, seed), run in entries.items():
        races.setdefault(run.trial.program, []).append([Run(one, seed) for one in entrants[name]])
    for program, own in races.items():
        yield from (own[at : at + rows[program]] for at in range(0, len(own), rows[program]))


class _Heat:
    """Races that evaluate at the same steps, and train side by side."""

    def __init__(self, execution: Execution, races: list[Rivals], to_do: Mapping[str, Run]) -> None:
        self._execution, self._races = execution, races
        self._planned = execution.compiled.planned
        self._steps = races[0][0].trial.program.example.evaluation_steps
        self._rungs = rungs_of(self._steps)
        self._live = {run.id: to_do[run.id] for run in itertools.chain(*races) if run.id in to_do}
        self._so_far: dict[str, Trained] = {}  # Of each live run, without its state.

    def run(self) -> Iterator[Trained]:
        self._read_checkpoints()
        saved_steps, last = self._planned.checkpoints.steps, self._steps[-1]
        self._execution.on_progress(sum(saved_steps.get(run, 0) for run in self._live) / last)
        for rung in [*self._rungs, last]:
            behind = [run for run in self._live.values() if saved_steps.get(run.id, 0) < rung]
            for trained in self._execution.run_part(behind, pause=rung):
                if trained.is_paused:
                    self._note(trained)
                yield trained
                del trained
            if self._execution.stop.is_asked() or rung == last:
                return
            for run in [loser for rivals in self._races for loser in self._losers(rivals, rung)]:
                if run.id in self._live and self._so_far[run.id].step == rung:
                    del self._live[run.id]
                    self._execution.on_progress(1 - rung / last)
                    yield self._so_far.pop(run.id)._replace(is_paused=False, is_dropped=True)

    def _losers(self, rivals: Rivals, rung: int) -> list[Run]:
        """The worse half, and any that have diverged, since those can never be chosen."""
        ranked, diverged = [], []
        for run in rivals:
            if record := self._planned.folder.records.get(run.id):
                steps, metrics, is_sound = record.steps, record.metrics, record.status != "diverged"
            elif trained := self._so_far.get(run.id):
                steps, metrics = [at for at in self._steps if at <= trained.step], _metrics(trained)
                is_sound = not trained.snapshot.diverged[0]
            else:  # It was dropped at an earlier rung, and its record is on its way to the disk.
                continue
            if run.trial.race and steps[-1] >= rung:
                is_sound |= steps[-1] > rung  # Or it would have stopped here.
                standing = run.trial.race.standing(rung, self._rungs[0], steps, metrics)
                ranked += [] if standing is None else [((is_sound, standing), run)]
                diverged += [] if is_sound else [run]
        ranked.sort(key=lambda entry: entry[0], reverse=True)
        return [*(run for _, run in ranked[survivors(len(ranked)) :]), *diverged]

    def _note(self, trained: Trained) -> None:
        for row, run in enumerate(trained.runs):
            own = jax.tree.map(lambda a, row=row: a[[row]], trained.snapshot._replace(state=[]))
            observed = [Observed(one.measured, {}) for one in trained.observed[row : row + 1]]
            self._so_far[run.id] = trained._replace(runs=[run], snapshot=own, observed=observed)

    def _read_checkpoints(self) -> None:
        """Notes the runs that an earlier launch took to a rung. Those it cannot read restart."""
        checkpoints, first = self._planned.checkpoints, min(self._rungs, default=math.inf)
        ahead = [run for run in self._live.values() if checkpoints.steps.get(run.id, 0) >= first]
        for job in self._execution.jobs_for(ahead):
            device = job.mesh.devices.flat[0].device_kind
            for block in job.layout.blocks:
                for program, step in block[0]:
                    runs = [run for row in block for run in row[program, step]]
                    ids = [run.id for run in runs]
                    saved, observed = checkpoints.restore(ids), checkpoints.restore_observed(ids)
                    if saved is None or observed is None:
                        checkpoints.steps.update(dict.fromkeys(ids, 0))
                    else:
                        builds = checkpoints.builds(ids)
                        self._note(Trained(runs, step, saved, builds, device, observed))


def _metrics(trained: Trained) -> dict[str, Any]:
    """Those of a single run, [evaluations, ...]."""
    measured = trained.observed[0].measured if trained.observed else {}
    return {name: rows[0] for name, rows in trained.snapshot.metrics.items()} | measured
