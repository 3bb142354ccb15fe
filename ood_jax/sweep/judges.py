"""Contests in which other trials' runs decide a run's best step, and its score there.

The judges train first, on the same shard. The run then holds that one evaluation, as it would its
own best one, and need not be trained twice.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ood_jax.sweep.groups import IdentifiedTrial, Run, by_race
from ood_jax.sweep.identity import Describer, digest, run_id
from ood_jax.sweep.observers import Contest, Lazy
from ood_jax.sweep.records import PlannedTrial, Record


class Jury:
    """Which trials judge which. A contest is void if the sweep lacks one of its judges.

    Attributes:
        judged: By a judge's id, the ids of the trials that it judges.
    """

    def __init__(self, planned: Sequence[PlannedTrial], trials: Mapping[str, IdentifiedTrial]):
        self._trials = trials
        self._panels: dict[str, dict[Contest, list[str]]] = {}
        self.judged: dict[str, dict[str, None]] = {}
        entries = [(key, c) for key, trial in trials.items() for c in trial.contests if c.judges]
        by_labels = {digest(trial.labels): trial.id for trial in planned} if entries else {}
        for key, contest in entries:
            names = [digest(Describer()(labels)) for labels in contest.judges]
            if all(name in by_labels for name in names):
                self._panels.setdefault(key, {})[contest] = [by_labels[name] for name in names]
                for name in names:
                    self.judged.setdefault(by_labels[name], {})[key] = None

    def teams(self) -> list[list[IdentifiedTrial]]:
        """All trials, in the smallest sets that keep each with its judges and its rivals."""
        teams, seen = [], set()
        races = by_race(self._trials.values())
        for first in self._trials:
            if first not in seen:
                team = [first]
                seen.add(first)
                for key in team:  # It grows meanwhile.
                    judges = (one for panel in self._panels.get(key, {}).values() for one in panel)
                    rivals = races.pop(race.name, ()) if (race := self._trials[key].race) else ()
                    linked = dict.fromkeys(
                        [*judges, *self.judged.get(key, ()), *(t.id for t in rivals)]
                    )
                    team += [one for one in linked if one not in seen]
                    seen.update(linked)
                teams.append([self._trials[key] for key in team])
        return teams

    def in_order(self, runs: list[Run]) -> list[Run]:
        """The judges first. Any run that has judges gets its own dict of contests, for the
        `Keeper` to add their choice to.
        """

        def own(run: Run) -> Run:
            if not any(contest.judges for contest in run.trial.contests):
                return run
            contests = {one: order for one, order in run.trial.contests.items() if not one.judges}
            return run._replace(trial=run.trial._replace(contests=contests))

        return sorted(map(own, runs), key=lambda run: run.trial.id not in self.judged)

    def verdicts(
        self, trial_id: str, seed: int, records: Mapping[str, Record]
    ) -> Iterator[tuple[Contest, tuple[float, int]]]:
        """A run's best score and step in each contest whose judges have all finished soundly."""
        for contest, panel in self._panels.get(trial_id, {}).items():
            found = (records.get(run_id(judge, seed)) for judge in panel)
            judges = [record for record in found if record and record.status == "ok"]
            if len(judges) == len(panel):
                stack = functools.cache(functools.partial(_stack, judges))
                if best := contest.best(judges[0].steps, Lazy(judges[0].metrics, stack)):
                    yield contest, best


def _stack(records: list[Record], name: str) -> np.ndarray:
    return np.array([record.metrics[name] for record in records], float)
