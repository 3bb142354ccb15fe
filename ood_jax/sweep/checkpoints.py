"""The states of unfinished runs.

`checkpoints/NAME/` is an orbax checkpoint of a chunk's runs, and `checkpoints/NAME.json`, written
after it, lists their ids. Runs are restored by id, so the next launch may chunk them otherwise.
What observers hold of the runs is in `checkpoints/NAME.safetensors`.
"""

import contextlib
import json
import logging
import uuid
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath

from ood_jax.errors import InputError
from ood_jax.files import content_of, reading, write_atomically, writing
from ood_jax.sweep.checkpointer import checkpointer
from ood_jax.sweep.kept import read_arrays, to_bytes
from ood_jax.sweep.outputs import matching
from ood_jax.sweep.records import FORMAT_VERSION
from ood_jax.sweep.workdir import require_known_format

_LOGGER = logging.getLogger(__name__)


class Snapshot(NamedTuple):
    """Runs part of the way. Every array's first axis is the run."""

    state: list[np.ndarray]
    metrics: dict[str, np.ndarray]  # [runs, evaluations, ...]
    diverged: np.ndarray


class Observed(NamedTuple):
    """What the host holds of one run."""

    measured: dict[str, list[np.ndarray]]  # Its observer's metrics, by evaluation.
    values: dict[int, dict[str, np.ndarray]]  # The unrecorded values at its best steps.


class _Index(NamedTuple):
    """What `NAME.json` says of a checkpoint."""

    step: int
    builds: list[str]
    run_ids: list[str]
    settings: dict[str, str]
    metrics: list[str]
    arrays: list[Any]  # The shape and type of each.
    measured: list[str] | None  # The metrics that all its runs' observers gave, if they have any.


class Checkpoints:
    """The checkpoints in a workdir.

    Attributes:
        steps: How far each saved run has come.
        settings: The `settings_id` of each trial that has a saved run.
        adopted: The runs that will resume from the checkpoint of a stale run.
    """

    def __init__(self, workdir: epath.Path) -> None:
        # Orbax needs an absolute path, and resolving a bucket's would make it a local one.
        self._folder = (workdir if workdir.is_absolute() else workdir.resolve()) / "checkpoints"
        self._indexes = dict(_read_indexes(self._folder))
        self._places: dict[str, tuple[str, _Index, int]] = {}  # A run's checkpoint and row.
        self.steps: dict[str, int] = {}
        self.settings: dict[str, str] = {}
        self.adopted: set[str] = set()
        # By name, the arrays and the observed values of the checkpoints that are not written yet.
        self._held: dict[str, tuple[dict[str, np.ndarray], dict[str, np.ndarray]]] = {}
        for name, index in sorted(self._indexes.items(), key=lambda item: item[1].step):
            self._places |= {run: (name, index, row) for row, run in enumerate(index.run_ids)}
            self.steps |= dict.fromkeys(index.run_ids, index.step)
            self.settings |= index.settings
        self._written_steps = dict(self.steps)

    def adopt(
        self, run: str, stale_runs: Iterable[str], metrics: Collection[str], measured: Iterable[str]
    ) -> None:
        """Lets a run with no checkpoint resume the furthest of these that has its metrics."""
        saved = {stale: self._places[stale][1] for stale in stale_runs if stale in self._places}
        usable = [
            stale
            for stale, index in saved.items()
            if {*index.metrics} == {*metrics} and {*measured} <= {*(index.measured or ())}
        ]
        if usable and run not in self.steps:
            furthest = max(usable, key=self.steps.__getitem__)
            self.steps[run], self._places[run] = self.steps[furthest], self._places[furthest]
            self.adopted.add(run)

    def builds(self, run_ids: Iterable[str]) -> list[str]:
        """The versions of ood_jax that trained these runs' checkpoints."""
        return sorted({build for run in run_ids for build in self._places[run][1].builds})

    def hold(
        self,
        run_ids: list[str],
        step: int,
        snapshot: Snapshot,
        builds: list[str],
        settings: dict[str, str],
        observed: Sequence[Observed] = (),
    ) -> None:
        """Takes runs that these versions of ood_jax have trained, for `flush` to write."""
        name = uuid.uuid4().hex
        arrays = [*snapshot.state, *snapshot.metrics.values(), snapshot.diverged]
        kinds = [[array.shape, array.dtype.name] for array in arrays]
        held = _flattened(observed)
        measured = sorted(set.intersection(*({*o.measured} for o in observed))) if held else None
        index = _Index(step, builds, run_ids, settings, list(snapshot.metrics), kinds, measured)
        # Orbax refuses empty arrays; the index has all there is to know of them.
        tree = {str(number): array for number, array in enumerate(arrays) if array.size}
        self._held[name], self._indexes[name] = (tree, held), index
        self._places |= {run: (name, index, row) for row, run in enumerate(run_ids)}
        self.steps.update(dict.fromkeys(run_ids, step))

    @property
    def held_bytes(self) -> int:
        """The memory of what is not written yet."""
        return sum(array.nbytes for array in jax.tree.leaves(self._held))

    def flush(self) -> None:
        """Writes the checkpoints that are held."""
        for name in [*self._held]:
            self._write(name, self._indexes[name], *self._held.pop(name))

    def _write(self, name: str, index: _Index, tree: Any, held: dict[str, np.ndarray]) -> None:
        with writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
        try:
            checkpointer(name).save(self._folder / name, tree)
        except Exception as error:  # Its storage layers have no common class of errors.
            with contextlib.suppress(InputError):
                for part in matching(self._folder, f"{name}*"):
                    _remove(part)
            cause = str(error).partition(" [")[0]  # Source locations follow.
            raise InputError(f"Cannot write {self._folder / name}: {cause}") from error
        if held:
            write_atomically(self._folder / f"{name}.safetensors", to_bytes(held))
        content = {"format_version": FORMAT_VERSION, **index._asdict()}
        write_atomically(self._folder / f"{name}.json", json.dumps(content))
        self._written_steps.update(dict.fromkeys(index.run_ids, index.step))

    def restore(self, run_ids: Sequence[str]) -> Snapshot | None:
        """These runs, in this order; or None if a checkpoint is damaged or has gone."""
        places = [self._places[run] for run in run_ids]
        arrays: list[np.ndarray] = []
        for name, index in {name: index for name, index, _ in places}.items():
            moves = [(to_row, row) for to_row, (at, _, row) in enumerate(places) if at == name]
            to_rows, rows = np.array(moves).T
            arrays = arrays or [np.empty((len(places), *s[1:]), d) for s, d in index.arrays]
            try:
                held = self._held.get(name)
                tree = held[0] if held else checkpointer(name).restore(self._folder / name)
                for number, array in enumerate(arrays):
                    if array.size:
                        array[to_rows] = tree[str(number)][rows]
            except Exception as error:  # Orbax has no error type for damage.
                _LOGGER.warning("Checkpoint %s is unreadable, so its runs restart: %s", name, error)
                return None
        first_metric = len(arrays) - len(index.metrics) - 1
        metrics = dict(zip(index.metrics, arrays[first_metric:-1], strict=True))
        return Snapshot(arrays[:first_metric], metrics, arrays[-1])

    def restore_observed(self, run_ids: Sequence[str]) -> list[Observed] | None:
        """What the host held of these runs; or None if a checkpoint is damaged or has gone."""
        places = [self._places[run] for run in run_ids]
        found = {(name, row): Observed({}, {}) for name, _, row in places}
        for name in {name for name, index, _ in places if index.measured is not None}:
            try:
                arrays = self._held[name][1] if name in self._held else self._read_observed(name)
            except (KeyError, TypeError, ValueError) as error:
                _LOGGER.warning("Checkpoint %s is unreadable, so its runs restart: %s", name, error)
                return None
            for key, array in arrays.items():
                row, step, label = key.split("/", 2)
                if observed := found.get((name, int(row))):
                    if step == "measured":
                        observed.measured[label] = [*array]
                    else:
                        observed.values.setdefault(int(step), {})[label] = array
        return [found[name, row] for name, _, row in places]

    def _read_observed(self, name: str) -> dict[str, np.ndarray]:
        with reading(path := self._folder / f"{name}.safetensors"), path.open("rb") as file:
            return read_arrays(file)[0]

    def delete_outdated(self, finished: Container[str]) -> None:
        """Removes each checkpoint whose runs are all finished or saved at a later step."""
        for name, index in list(self._indexes.items()):
            # A kill would lose what is only held, so that outdates no file.
            steps = self.steps if name in self._held else self._written_steps
            if all(run in finished or steps.get(run, 0) > index.step for run in index.run_ids):
                del self._indexes[name]
                if self._held.pop(name, None):
                    continue
                # Another launch may be removing it too.
                with writing(self._folder):
                    (self._folder / f"{name}.json").unlink(missing_ok=True)
                    (self._folder / f"{name}.safetensors").unlink(missing_ok=True)
                _remove(self._folder / name)


def _flattened(observed: Sequence[Observed]) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for row, (measured, values) in enumerate(observed):
        arrays |= {f"{row}/measured/{name}": np.array(rows) for name, rows in measured.items()}
        for step, named in values.items():
            arrays |= {f"{row}/{step}/{name}": array for name, array in named.items()}
    return arrays


def _read_indexes(folder: epath.Path) -> Iterator[tuple[str, _Index]]:
    for path in matching(folder, "*.json"):
        text = content_of(path)
        try:
            content = json.loads(text or b"")
        except ValueError:
            continue
        if isinstance(content, dict) and "format_version" in content:
            require_known_format(content, path)
            # Where an index has no settings, they were all that its ids hashed.
            trial_ids = (run.partition("-")[0] for run in content["run_ids"])
            content.setdefault("settings", {trial_id: trial_id for trial_id in trial_ids})
            content.setdefault("measured", None)
            yield path.stem, _Index(*(content[name] for name in _Index._fields))


def _remove(folder: epath.Path) -> None:
    try:
        with writing(folder):
            folder.rmtree(missing_ok=True)
    except InputError as error:
        _LOGGER.warning("A checkpoint is no longer needed, but stays. %s", error)
