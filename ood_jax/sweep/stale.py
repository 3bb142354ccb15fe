"""Runs in a workdir that a sweep does not reuse: why not, and which could stand in for its own.

A run is stale if it has the settings and data of a planned run, and other code computed it. A
run of another precision has other settings, so it is never stale.
"""

import collections
import json
from collections.abc import Mapping
from typing import Any

import jax

from ood_jax.on_disk import Derived, known_by
from ood_jax.sweep.checkpoints import Checkpoints
from ood_jax.sweep.groups import IdentifiedTrial
from ood_jax.sweep.identity import mixed_id, run_id, settings_id
from ood_jax.sweep.records import has_rounded_products, versions
from ood_jax.sweep.stages.identify import Identified
from ood_jax.sweep.workdir import OtherTrial, Workdir


def accept(sweep: Identified, folder: Workdir, checkpoints: Checkpoints) -> dict[str, list[str]]:
    """For each trial, the stale trials that can stand in for it. The last launch's come first.

    It also lets the runs resume from the checkpoints of stale runs.
    """
    last = []
    if manifest := folder.read_manifest():
        last = [trial.id for trial in manifest.trials]
        last += [stale for listed in manifest.accepted.values() for stale in listed]
    places = {trial_id: place for place, trial_id in enumerate(last)}
    exact = {key: other for key, other in folder.others.items() if not _is_rounded(other)}
    now = _settings_now(sweep) if exact or checkpoints.settings else {}
    finished = _by_settings({key: settings_id(other.config) for key, other in exact.items()}, now)
    # A checkpoint names no device. One whose id is its settings is from before float32 was
    # enforced, so it serves only where nothing suggests that an accelerator made it.
    is_cpu = len(exact) == len(folder.others) and jax.default_backend() == "cpu"
    usable = {key: own for key, own in checkpoints.settings.items() if is_cpu or key != own}
    saved = _by_settings(usable, now)
    accepted = {}
    for trial_id, settings in _unambiguous(sweep).items():
        trial = sweep.distinct[trial_id]
        stale = [
            key for key in finished.get(settings, ()) if _has_metrics(folder.others[key], trial)
        ]
        stale.sort(key=lambda key: (places.get(key, len(last)), key))
        if set(saved.get(settings, ())) - {trial_id}:
            stale.append(mixed_id(trial_id))
        if stale:
            accepted[trial_id] = [*dict.fromkeys(stale)]
        # Those of `conclude` have one row, and are in no checkpoint.
        carried = [name for name, shape in trial.program.code.metrics.items() if shape[0] > 1]
        required = trial.observer.required if trial.observer else ()
        for seed in sweep.seeds if settings in saved else ():
            stale_runs = [run_id(key, seed) for key in saved[settings]]
            checkpoints.adopt(run_id(trial_id, seed), stale_runs, carried, required)
    return accepted


def not_reused(sweep: Identified, folder: Workdir) -> str:
    """Says how many finished runs of other trials the workdir holds, and why each is not reused."""
    accepted = set(folder.with_accepted(sweep.distinct))
    if not (others := [other for key, other in folder.others.items() if key not in accepted]):
        return ""
    trials = {settings_id(trial.config): trial for trial in sweep.distinct.values()}
    if sweep.loader.may_read:
        trials |= {then: trials[now] for then, now in _settings_now(sweep).items()}
    unambiguous = _unambiguous(sweep)
    but_for = {
        part: {_without(part, trial.config) for trial in trials.values()}
        for part in ("data", "jax")
    }
    counts: collections.Counter[str] = collections.Counter()
    can_accept = False
    for other in others:
        trial = trials.get(settings_id(other.config))
        if trial and _is_rounded(other):
            reason = "by an earlier ood_jax on an accelerator, with products coarser than float32"
            counts[reason] += len(other.versions)
        elif trial:
            has_our_metrics = _has_metrics(other, trial)
            can_accept |= has_our_metrics and trial.id in unambiguous
            remark = "" if has_our_metrics else ", and with other metrics"
            if settings_id(other.config) != settings_id(trial.config):
                counts["by an earlier ood_jax, from the same features"] += len(other.versions)
            elif other.config.get("code") == trial.config["code"]:
                counts["with other code or settings for their metrics"] += len(other.versions)
            else:
                counts.update(
                    _other_code(other.config, v, trial) + remark for v in other.versions.values()
                )
        elif _without("data", other.config) in but_for["data"]:
            counts["on other data"] += len(other.versions)
        elif _without("jax", other.config) in but_for["jax"]:
            counts["with other JAX settings"] += len(other.versions)
        else:
            counts["with other settings"] += len(other.versions)
    lines = [f"Finished runs that are not reused: {counts.total():,}. They stay in the workdir."]
    lines += [f"  {count:,} computed {reason}" for reason, count in counts.most_common()]
    if can_accept:
        lines.append("  --reuse_stale, or reuse_stale=True, accepts the runs of other code.")
    return "\n".join(lines)


def _is_rounded(other: OtherTrial) -> bool:
    return any(has_rounded_products(other.config, device) for device in other.devices)


def _has_metrics(other: OtherTrial, trial: IdentifiedTrial) -> bool:
    """Whether it has the program's metrics. Of an observer's, it needs only those required."""
    own = trial.program.code.metrics
    if not trial.observer:
        return other.metrics == own
    has_own = all(other.metrics.get(name) == shape for name, shape in own.items())
    return has_own and {*trial.observer.required} <= {*other.metrics}


def _other_code(config: Mapping[str, Any], then: Mapping[str, str], trial: IdentifiedTrial) -> str:
    if "code" not in config:
        return f"by ood_jax {then['ood_jax']}, which kept no hash of its program"
    changes = [
        f"{name} {then[name]} then, {version} now"
        for name, version in (versions() | trial.program.libraries).items()
        if then.get(name, version) != version
    ]
    edited = "a function that the run calls, or a value that it reads, has changed"
    return f"by other code ({'; '.join(changes) or edited})"


def _unambiguous(sweep: Identified) -> dict[str, str]:
    """The settings of the trials that share them with no other, as two lambdas would.

    The trials of a race are left out, since their runs must be ranked by the same code.
    """
    alone = {key: settings_id(t.config) for key, t in sweep.distinct.items() if not t.race}
    by_settings = _by_settings(alone)
    return {ids[0]: settings for settings, ids in by_settings.items() if len(ids) == 1}


def _settings_now(sweep: Identified) -> dict[str, str]:
    """Each trial's settings, by those under which an earlier release stored it, if they differ.

    That knew extracted features by their values, so they must be the same to the last bit.
    """
    found = {}
    for trial in sweep.distinct.values() if not sweep.is_unread else ():
        leaves = map(known_by, [*trial.leaves, *jax.tree.leaves(trial.source.data)])
        if derived := [leaf for leaf in leaves if isinstance(leaf, Derived)]:
            text = json.dumps(trial.config)
            for array in derived:
                text = text.replace(str(array.checksum()), array.checksum_of_values)
            found[settings_id(json.loads(text))] = settings_id(trial.config)
    return found


def _by_settings(settings: Mapping[str, str], now: Mapping[str, str] = {}) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for trial_id, key in settings.items():
        grouped.setdefault(now.get(key, key), []).append(trial_id)
    return grouped


def _without(part: str, config: Mapping[str, Any]) -> str:
    return settings_id({**config, part: None})
