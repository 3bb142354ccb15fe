"""Part of stage 6: stores the winners of contests, and trains again those that have no file.

A file is written before its run's record, and deleted only once a run that beats it has a record.
What loses among some runs loses among all, so shards and hosts need not agree on an order.
"""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import jax
import numpy as np

from ood_jax.errors import some
from ood_jax.sweep import hosts
from ood_jax.sweep.groups import Run
from ood_jax.sweep.judges import Jury
from ood_jax.sweep.kept import Place
from ood_jax.sweep.observers import Contest
from ood_jax.sweep.records import Record, Results
from ood_jax.sweep.stages.execute import Trained
from ood_jax.sweep.stages.plan import Planned, group

_LOGGER = logging.getLogger(__name__)

Choice = Callable[[Results], Iterable[tuple[Record, int]]]


class _Leader(NamedTuple):
    rank: tuple[float, int]  # The score, and then how early the trial is.
    place: Place


class Keeper:
    """The leader of each contest on each seed, among the finished runs that it has seen."""

    def __init__(self, planned: Planned) -> None:
        self._planned, self._shelf = planned, planned.folder.shelf
        trials = planned.identified.distinct
        self._jury = Jury(planned.identified.trials, trials)
        self._trials = {
            k: one for k, one in trials.items() if one.observer or k in self._jury.judged
        }
        self._stands_for = {old: k for k, ids in planned.folder.accepted.items() for old in ids}
        self._to_do = planned.runs_by_id() if self._jury.judged else {}
        self._records: dict[str, Record] = {}  # By the id that the sweep asked for.
        self._leaders: dict[tuple[str, int], _Leader] = {}
        self._led: dict[Place, set[tuple[str, int]]] = {}  # Where each has led at some time.
        self._finished: dict[str, tuple[Run, Record]] = {}  # By the id in the record.
        self._read()

    def offer(self, trained: Trained, records: list[Record]) -> None:
        """Writes the evaluations of these finished runs that beat all others so far."""
        if not self._trials:
            return
        entered = [self._enter(record) for record in records]
        for run, places, observed in zip(trained.runs, entered, trained.observed, strict=False):
            for place in places:
                if run.trial.observer and self._leads(place) and place.step in observed.values:
                    self._shelf.write(place, run.trial.observer.keep(observed.values[place.step]))

    def delete_beaten(self) -> None:
        """Deletes what has lost its lead to runs whose records are written."""
        written = self._planned.folder.records
        for place, contests in list(self._led.items()):
            leaders = (self._leaders[contest].place for contest in contests)
            if all(leader != place and leader.run_id in written for leader in leaders):
                del self._led[place]
                self._shelf.discard(place)

    def settle(
        self, results: Results, chosen: Choice | None, train: Callable[[Planned], Iterable[Trained]]
    ) -> Results:
        """Ends a launch with a file for what is chosen, on every host. All must call it together.

        `train` is called if the sweep is finished and some file is on no host.
        """
        if not self._trials:
            return results
        self._read()
        if chosen:
            places = {Place(record.run_id, step) for record, step in chosen(results)}
        else:
            places = set() if results.missing else {one.place for one in self._leaders.values()}
        wanted = sorted(place for place in places if place.run_id in self._finished)
        for place in wanted:
            self._shelf.protect(place)
        is_decided = chosen and not results.missing  # A leader may then have lost too.
        for place in self._shelf.places():
            if place.run_id in self._finished and (is_decided or not self._leads(place)):
                self._shelf.discard(place)

        lost = hosts.share_files(self._shelf, wanted)
        steps: dict[str, list[int]] = {}
        for place in [] if results.missing else lost:
            steps.setdefault(place.run_id, []).append(place.step)
        mine = dict([*steps.items()][jax.process_index() :: jax.process_count()])
        retrained = self._train_again(mine, train) if mine else 0
        hosts.share_files(self._shelf, lost)
        return dataclasses.replace(
            results,
            shelf=self._shelf.in_memory() if self._planned.folder.is_temporary else self._shelf,
            effort=dataclasses.replace(results.effort, retrained=retrained),
        )

    def _read(self) -> None:
        finished = self._planned.folder.finished(self._trials, self._planned.identified.seeds)
        for record in finished.values():
            if record.run_id not in self._finished:
                self._enter(record)

    def _enter(self, record: Record) -> set[Place]:
        """Takes a finished run, and returns its evaluations that took a lead.

        If it is another run's last judge, that run learns which step to hold, or now competes.
        """
        trial_id = record.run_id.partition("-")[0]
        if (trial_id := self._stands_for.get(trial_id, trial_id)) not in self._trials:
            return set()
        run = Run(self._trials[trial_id], record.seed)
        self._finished[record.run_id], self._records[run.id] = (run, record), record
        for key in self._jury.judged.get(trial_id, ()):
            judged = Run(self._planned.identified.distinct[key], run.seed)
            if judged.id in self._records:
                self._compete(judged)
            elif waiting := self._to_do.get(judged.id):
                for _, (_, step) in self._jury.verdicts(key, run.seed, self._records):
                    waiting.trial.contests[_holding(step)] = 0
        return self._compete(run)

    def _compete(self, run: Run) -> set[Place]:
        record, places = self._records[run.id], set()
        verdicts = dict(self._jury.verdicts(run.trial.id, run.seed, self._records))
        for contest, order in run.trial.contests.items() if record.status == "ok" else ():
            own = None if contest.judges else contest.best(record.steps, record.metrics)
            if best := verdicts.get(contest, own):
                key = contest.name, run.seed
                entry = _Leader((best[0], -order), Place(record.run_id, best[1]))
                if key not in self._leaders or entry.rank > self._leaders[key].rank:
                    self._leaders[key] = entry
                    self._led.setdefault(entry.place, set()).add(key)
                    places.add(entry.place)
        return places

    def _leads(self, place: Place) -> bool:
        return any(self._leaders[key].place == place for key in self._led.get(place, ()))

    def _train_again(
        self, steps: Mapping[str, list[int]], train: Callable[[Planned], Iterable[Trained]]
    ) -> int:
        """Stores these steps of each run, by the id in its record. Returns how many runs it did."""
        runs, records, until = [], {}, {}
        for run_id, wanted in steps.items():
            run, record = self._finished[run_id]
            contests = dict.fromkeys(map(_holding, wanted), 0)
            runs.append(Run(run.trial._replace(contests=contests), run.seed))
            records[run.id], until[run.id] = record, max(wanted)
        planned = self._planned._replace(work=group(runs, {}), to_do=len(runs), until=until)
        done, different = set(), []
        for trained in train(planned):
            for number, (run, observed) in enumerate(
                zip(trained.runs, trained.observed, strict=True)
            ):
                record, observer = records[run.id], run.trial.observer
                assert observer
                metrics = {name: rows[number] for name, rows in trained.snapshot.metrics.items()}
                for step, values in observed.values.items():
                    place, is_same = Place(record.run_id, step), _agrees(record, metrics, step)
                    verdict = "same" if is_same else "different"
                    self._shelf.write(place, observer.keep(values), verdict)
                    different += [] if is_same else [place.name]
                    done.add(run.id)
        if different:
            _LOGGER.warning(
                "Training again did not give the recorded metrics for %s. These files are kept, "
                "but they are not the models that were scored.",
                some(different),
            )
        return len(done)


def _holding(step: int) -> Contest:
    """A contest by which a run holds its values at this step."""
    return Contest("", tie, step - 1)


def tie(metrics: Mapping[str, np.ndarray]) -> np.ndarray:
    """A score under which the first evaluation that competes wins."""
    return np.zeros(1)


def _agrees(record: Record, metrics: Mapping[str, np.ndarray], step: int) -> bool:
    """Whether metrics [evaluations, ...] are the record's at that step, up to rounding."""
    index = record.steps.index(step)
    for name, rows in record.metrics.items():
        if name in metrics and len(rows) == len(record.steps):
            then, now = np.array(rows[index], float), metrics[name][index].astype(float)
            # Counts have no rounding, and above 2**24 every float32 is whole.
            is_count = (then % 1 == 0) & (now % 1 == 0) & (np.abs(then) < 2**24)
            if not np.where(is_count, then == now, np.isclose(now, then, 1e-4, 1e-6)).all():
                return False
    return True
