"""Results in the folders of DomainBed's sweep.py, under its three selection rules.

Gulrajani and Lopez-Paz, "In Search of Lost Domain Generalization", 2021.
"""

import collections
import json
import pathlib
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ood_jax.errors import InputError, choose
from ood_jax.progress import progress_bar

FILE = "results.jsonl"
RULES = ("training_domain", "leave_one_domain_out", "oracle")

# Accuracies [environments, 2], in and out, by draw, held-out environments and step.
Runs = dict[int, dict[tuple[int, ...], dict[int, np.ndarray]]]


def find_files(path: pathlib.Path) -> list[pathlib.Path]:
    """The results.jsonl files of a sweep's folder or of one job's, or such a file itself."""
    if path.is_file():
        return [path] if path.suffix.casefold() == ".jsonl" else []
    folders = [path, *sorted(path.iterdir())] if path.is_dir() else []
    return [folder / FILE for folder in folders if (folder / FILE).is_file()]


def read_results(files: list[pathlib.Path], rule: str | None, notes: list[str]) -> pd.DataFrame:
    """The test accuracy that the rule selects, for each test environment and trial seed."""
    rule = choose(rule or RULES[0], RULES, "selection for DomainBed's results:")
    groups: dict[tuple[str, str, int], Runs] = collections.defaultdict(dict)
    damaged = 0
    with progress_bar("Reading", len(files), "files", shown=True) as bar:
        for file in files:
            for line in filter(bytes.strip, file.read_bytes().splitlines()):
                try:
                    _add(groups, json.loads(line))
                except (ValueError, KeyError, TypeError):
                    damaged += 1
            bar.update()
    if not groups:
        raise InputError(f"{files[0]} has no line with DomainBed's args, step and env0_in_acc.")
    if damaged:
        notes.append(f"Left out {damaged:,} damaged lines of DomainBed's results.")
    if unfinished := sum(not (file.parent / "done").exists() for file in files):
        notes.append(
            f"{unfinished:,} of DomainBed's {len(files):,} jobs have no `done` file. Their "
            "checkpoints so far count, as they do there."
        )
    results = []
    for (dataset, algorithm, seed), runs in sorted(groups.items()):
        tests = {held[0] for draw in runs.values() for held in draw if len(held) == 1}
        for test in sorted(tests):
            value = max(_candidates(runs, test, rule), default=(np.nan,))[-1]
            results.append((dataset, f"env{test}", algorithm, str(seed), value))
    frame = pd.DataFrame(results, columns=["dataset", "task", "algorithm", "seed", "value"])
    return frame.assign(metric="test_accuracy", selection=rule)


def _add(groups: dict[tuple[str, str, int], Runs], record: dict) -> None:
    count = sum(bool(re.fullmatch(r"env\d+_out_acc", key)) for key in record)
    accuracies = [
        [record[f"env{env}_{part}_acc"] for part in ("in", "out")] for env in range(count)
    ]
    args, values = record["args"], np.array(accuracies, float)
    held_out, draw, step = tuple(sorted(args["test_envs"])), args["hparams_seed"], record["step"]
    if not all(0 <= env < count for env in held_out):
        raise ValueError(held_out)
    runs = groups[args["dataset"], args["algorithm"], args["trial_seed"]]
    steps = runs.setdefault(draw, {}).setdefault(held_out, {})
    if not np.array_equal(steps.setdefault(step, values), values):
        steps[step] = np.full_like(values, np.nan)


def _candidates(runs: Runs, test: int, rule: str) -> Iterator[tuple[float, int, int, float]]:
    """Validation accuracy, its tie-breaks (the later draw, the earlier step), and the test."""
    for draw, by_held_out in runs.items():
        steps = by_held_out.get((test,), {})
        for step, values in steps.items():
            others = [env for env in range(len(values)) if env != test]
            if rule == "training_domain":
                scores = [values[env, 1] for env in others]
            elif rule == "oracle":
                scores = [values[test, 1]] if step == max(steps) else []
            else:
                pairs = {env: by_held_out.get(tuple(sorted((test, env))), {}) for env in others}
                is_whole = all(step in pair for pair in pairs.values())
                scores = [pair[step][env, 0] for env, pair in pairs.items() if is_whole]
            if np.isnan([*scores, values[test, 0]]).any():
                raise InputError(
                    f"At step {step} of draw {draw}, an accuracy is NaN, or two lines for one "
                    "job disagree. Give each sweep its own folder, and delete a restarted job's "
                    "earlier lines."
                )
            if scores:
                yield float(np.mean(scores)), draw, -step, float(values[test, 0])
