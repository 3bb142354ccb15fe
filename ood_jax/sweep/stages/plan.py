"""Stage 2: finds the runs of this shard that the workdir lacks, and the step each starts from."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ood_jax.errors import InputError
from ood_jax.sweep import hosts, stale
from ood_jax.sweep.checkpoints import Checkpoints
from ood_jax.sweep.groups import Family, IdentifiedTrial, Program, Run, Source
from ood_jax.sweep.judges import Jury
from ood_jax.sweep.stages.identify import Identified
from ood_jax.sweep.workdir import Workdir

# Runs that train on one copy of the data, as they have one source and seed. They are listed by
# their program and the step that they start from.
Row = dict[tuple[Program, int], list[Run]]
Work = dict[tuple[Source, int], Row]


class Planned(NamedTuple):
    """The work that is left. `finished` counts the runs of all shards, and `to_do` this one's.

    `until` has the step at which a run may stop, if that is not its last.
    """

    identified: Identified
    folder: Workdir
    checkpoints: Checkpoints
    work: dict[Family | None, Work]
    finished: int
    to_do: int
    until: Mapping[str, int] = {}

    def runs_by_id(self) -> dict[str, Run]:
        """All the runs of `work`."""
        rows = (row for work in self.work.values() for row in work.values())
        return {run.id: run for row in rows for runs in row.values() for run in runs}


def plan(
    identified: Identified,
    folder: Workdir,
    shard: tuple[int, int] = (0, 1),
    reuse_stale: bool = False,
    with_hosts: bool = False,
) -> Planned:
    """Reads the workdir. `with_hosts`, it first gets the runs that only other hosts have."""
    trials, seeds = identified.distinct, identified.seeds
    if not folder.is_temporary and any(t.program.code.calls_host for t in trials.values()):
        raise InputError(
            "A run uses a host callback, so a workdir could not tell when its results are stale. "
            "Pass what the callback reads as data, or sweep without a workdir."
        )
    hosts.catch_up(folder, [*trials], seeds, with_hosts)
    checkpoints = Checkpoints(folder.path)
    if reuse_stale:
        accepted = stale.accept(identified, folder, checkpoints)
        folder.accept(hosts.pool_accepted(accepted) if with_hosts else accepted)
        hosts.catch_up(folder, [*trials], seeds, with_hosts)
    finished = folder.finished(trials, seeds)
    runs = [run for run in share(identified, *shard) if run.id not in finished]
    work = group(Jury(identified.trials, trials).in_order(runs), checkpoints.steps)
    return Planned(identified, folder, checkpoints, work, len(finished), len(runs))


def share(identified: Identified, index: int, count: int) -> Iterator[Run]:
    """An equal slice of every program's runs, so shards cost alike and seldom split a seed.

    It ignores what is finished: shards that start at different times must still agree. A run, its
    judges and its rivals in a race count as one.
    """
    alike: dict[tuple[Program, Source], list[list[IdentifiedTrial]]] = {}
    for team in Jury(identified.trials, identified.distinct).teams():
        alike.setdefault((team[0].program, team[0].source), []).append(team)
    leftovers = 0
    for teams in alike.values():
        size, extra = divmod(len(identified.seeds) * len(teams), count)
        turn = (index - leftovers) % count
        leftovers += extra
        first = turn * size + min(turn, extra)
        for position in range(first, first + size + (turn < extra)):
            seed, place = divmod(position, len(teams))
            yield from (Run(trial, identified.seeds[seed]) for trial in teams[place])


def group(runs: list[Run], saved_steps: Mapping[str, int]) -> dict[Family | None, Work]:
    """The runs by family, or None for those on the host, in a row for each source and seed."""
    work: dict[Family | None, Work] = {}
    for run in runs:
        source = run.trial.source
        family = None if run.trial.program.on_host else source.family
        row = work.setdefault(family, {}).setdefault((source, run.seed), {})
        row.setdefault((run.trial.program, saved_steps.get(run.id, 0)), []).append(run)
    return work
