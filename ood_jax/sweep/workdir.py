"""The files of a sweep.

A file appears whole, by a rename, and a file of runs is never changed. So a kill, a full disk or a
second launch cannot spoil what is there, and no lock is needed.
"""

import collections
import concurrent.futures
import contextlib
import dataclasses
import fnmatch
import json
import os
import threading
import uuid
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from etils import epath

from ood_jax.errors import InputError
from ood_jax.sweep.identity import run_id
from ood_jax.sweep.records import FORMAT_VERSION, PlannedTrial, Record, Results

_REPORT_FILES = (
    *("summary.csv", "comparisons.csv", "selection.csv", "groups.csv", "seeds.csv"),
    *("table.md", "table.tex", "report.html", "plot-*.png"),
)
_SECONDS_BETWEEN_FILES = 1.0


@contextlib.contextmanager
def writing(path: epath.Path) -> Iterator[None]:
    """Turns a failed write into a message that names the path and the cause."""
    try:
        yield
    except (OSError, ImportError) as error:  # Some kinds of bucket need another package.
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot write {path}: {cause}.") from error


def write_atomically(path: epath.Path, content: str | bytes) -> None:
    """Readers see the old file or the whole new one."""
    temporary = path.parent / f".{path.name}.{uuid.uuid4().hex}.tmp"
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary.write_bytes(content.encode() if isinstance(content, str) else content)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def matching(folder: epath.Path, *patterns: str) -> list[epath.Path]:
    """The folder's entries with such names. `glob` would take its own name for a pattern too."""
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    return [path for path in paths if any(fnmatch.fnmatchcase(path.name, p) for p in patterns)]


def require_known_format(content: dict[str, Any], path: epath.Path) -> None:
    """Refuses what a later release wrote in a format that this one cannot know."""
    if content["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {content['format_version']}, and this ood_jax reads up "
            f"to {FORMAT_VERSION}. Upgrade ood_jax."
        )


def _files(about: Any) -> tuple[str, ...]:
    """What a sweep's report replaces. A study lists the further files that are its own."""
    return *_REPORT_FILES, *(about.get("study_files", ()) if isinstance(about, dict) else ())


def to_line(record: Record) -> str:
    """A record as a line of JSON."""
    content = {"format_version": FORMAT_VERSION, **record._asdict()}
    return json.dumps(content, separators=(",", ":"), allow_nan=False) + "\n"


class Workdir:
    """A folder or bucket path, and the records read from it or added to it."""

    def __init__(self, path: epath.PathLike) -> None:
        self.path = epath.Path(path).expanduser()
        self.records: dict[str, Record] = {}
        self._read_files: set[str] = set()
        self._shared: dict[str, Any] = {}

    def read_manifest(self) -> dict[str, Any] | None:
        """The contents of config.json, if it is there and is ours."""
        path = self.path / "config.json"
        try:
            manifest = json.loads(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error}") from error
        if not isinstance(manifest, dict) or not isinstance(manifest.get("format_version"), int):
            return None
        require_known_format(manifest, path)
        return manifest if "trials" in manifest else None

    def claim(self, trials: list[PlannedTrial], seeds: list[int], about: dict[str, Any]) -> None:
        """Makes this sweep the one that the workdir describes. Earlier runs stay."""
        manifest = {
            "format_version": FORMAT_VERSION,
            "about": about,
            "seeds": seeds,
            "trials": [trial._asdict() for trial in trials],
        }
        earlier = self.check(about)
        with writing(self.path):
            if earlier != manifest:
                # They describe other runs, and this sweep may be killed before it replaces them.
                for path in matching(self.path, *_files((earlier or {}).get("about"))):
                    path.unlink(missing_ok=True)
        write_atomically(self.path / "config.json", json.dumps(manifest, indent=1) + "\n")

    def check(self, about: Any = None) -> dict[str, Any] | None:
        """Refuses a folder that cannot be made, or has files to lose. Returns its manifest."""
        with writing(self.path):
            if "://" not in str(self.path):
                nearest = next(path for path in (self.path, *self.path.parents) if path.exists())
                if not nearest.is_dir() or not os.access(nearest, os.W_OK):
                    raise PermissionError(f"{nearest} is not a folder that can be written")
            # Listed before it is read, as another launch may be making config.json just now.
            taken = matching(self.path, "config.json", *_files(about))
        manifest = self.read_manifest()
        if taken and manifest is None and not self._run_files():
            raise InputError(
                f"{self.path} is not a workdir, and its {taken[0].name} would be overwritten. "
                "Choose another folder."
            )
        return manifest

    def refresh(self, trial_ids: Collection[str]) -> None:
        """Reads these trials' records from the files not yet read."""
        for path in self._run_files():
            if path.name not in self._read_files:
                with path.open("rb") as lines:
                    for record in self.parse(lines, trial_ids, path):
                        self.records.setdefault(record.run_id, record)
                self._read_files.add(path.name)

    def parse(
        self, lines: Iterable[bytes], trial_ids: Collection[str], origin: epath.Path
    ) -> Iterator[Record]:
        """These trials' records. A damaged line is passed over, so its run is done again."""
        for line in lines:
            try:
                content = json.loads(line)
                require_known_format(content, origin)
                trial_id = content["run_id"].partition("-")[0]
                if trial_id in trial_ids:
                    # One copy of what many runs repeat keeps a large sweep's memory small.
                    content["config"] = self._shared.setdefault(trial_id, content["config"])
                    versions = content["versions"]
                    content["versions"] = self._shared.setdefault(str(versions), versions)
                    yield Record(*(content[name] for name in Record._fields))
            except InputError:
                raise
            except (ValueError, KeyError, TypeError):
                continue

    def add(self, records: list[Record]) -> None:
        """Writes the records as one new file."""
        name = f"{uuid.uuid4().hex}.jsonl"
        write_atomically(self.path / "runs" / name, "".join(map(to_line, records)))
        self._read_files.add(name)
        for record in records:
            self.records.setdefault(record.run_id, record)

    def results(self, trials: list[PlannedTrial], seeds: list[int], about: Any) -> Results:
        """The records of these runs, from what has been read."""
        runs = (run_id(trial.id, seed) for trial in trials for seed in seeds)
        return Results(
            trials, seeds, {r: self.records[r] for r in runs if r in self.records}, about
        )

    def describes(self, results: Results) -> bool:
        """Whether the last launch here asked for these runs."""
        manifest = self.read_manifest() or {}
        asked = manifest.get("trials"), manifest.get("seeds")
        return asked == ([trial._asdict() for trial in results.trials], results.seeds)

    def catch_up(self, results: Results) -> Results:
        """The results, with the runs that other launches have finished since."""
        self.refresh({trial.id for trial in results.trials})
        latest = self.results(results.trials, results.seeds, results.about)
        return dataclasses.replace(latest, effort=results.effort)

    def _run_files(self) -> list[epath.Path]:
        return matching(self.path / "runs", "*.jsonl")


class RecordWriter(contextlib.AbstractContextManager["RecordWriter"]):
    """Writes records in the background, within a second, and at most one file a second."""

    def __init__(self, workdir: Workdir) -> None:
        self._workdir = workdir
        self._waiting: collections.deque[Record] = collections.deque()
        self._writes: collections.deque[concurrent.futures.Future[None]] = collections.deque()
        self._thread = concurrent.futures.ThreadPoolExecutor(max_workers=1)
        self._closing = threading.Event()

    def add(self, records: list[Record]) -> None:
        """Queues the records, and raises the error of an earlier write that failed."""
        self._waiting.extend(records)
        self._writes.append(self._thread.submit(self._write))
        while self._writes and self._writes[0].done():
            self._writes.popleft().result()

    def _write(self) -> None:
        if count := len(self._waiting):
            self._workdir.add([self._waiting.popleft() for _ in range(count)])
            self._closing.wait(_SECONDS_BETWEEN_FILES)

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.shutdown()
        for write in self._writes:
            write.result()


def load(workdir: epath.PathLike) -> Results:
    """The results of the sweep last launched in a workdir, finished or not."""
    folder = Workdir(workdir)
    manifest = folder.read_manifest()
    if manifest is None:
        raise InputError(f"{folder.path} is not a workdir: it has no config.json from ood_jax.")
    trials = [PlannedTrial(**trial) for trial in manifest["trials"]]
    folder.refresh({trial.id for trial in trials})
    return folder.results(trials, manifest["seeds"], manifest["about"])
