"""From a sweep's records to each learner's accuracies, and what the chaotic features add."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ood_jax.analysis import Scores, Setting, continual_metrics, select, settings_of
from ood_jax.analysis.continual import gain_over_strongest
from ood_jax.analysis.statistics import RowEffects
from ood_jax.data.tasks.streams import deal
from ood_jax.studies.continual.config.learners import CONTROLS
from ood_jax.studies.continual.trials import About
from ood_jax.sweep import Results

ACCURACIES = (
    *("final_accuracy", "final_balanced_accuracy"),
    *("average_accuracy", "average_balanced_accuracy"),
)
_CHANGES = ("forgetting", "backward_transfer")
_PREQUENTIAL = ("prequential_correct", "prequential_asked")


class Learning(NamedTuple):
    """A learner on one kind of stream of T tasks. Arrays have NaN for a seed without a run.

    Attributes:
        setting: Its runs with the neuron that validated best.
        stream: The stream's swept fields, as text.
        matrices: R[seeds, T, T], with NaN for a task that poses no question.
        curve: After each task, the accuracy on the tasks so far, [seeds, T].
        metrics: What summary.csv has, each [seeds].
        notes: What these figures leave out.
    """

    setting: Setting
    stream: str
    matrices: np.ndarray
    curve: np.ndarray
    metrics: dict[str, np.ndarray]
    notes: list[str]


def key_names(results: Results) -> tuple[str, ...]:
    """The labels that name a setting."""
    return ("learner", *About.of(results).swept)


def stream_name(results: Results, key: tuple, separator: str = ", ") -> str:
    """A setting's swept fields, as text."""
    return separator.join(map("{}={}".format, key_names(results)[1:], key[1:]))


def learnings(results: Results) -> list[Learning]:
    """One for each learner and value of the swept fields."""
    return [
        _learning(results, select(setting, setting.final("validation_accuracy")))
        for setting in settings_of(results, key_names(results))
    ]


def reported(results: Results, found: list[Learning]) -> list[Learning]:
    """Without the controls that ran for the comparison alone."""
    added = About.of(results).added_controls or ()
    return [one for one in found if one.setting.key[0] not in added]


def by_class(results: Results, found: list[Learning]) -> Scores:
    """Each class's final accuracy, with the class as a last key. One without test rows has none."""
    rows = []
    for setting in (one.setting for one in found if one.setting.records("correct_by_class")):
        shares = _shares(setting.at("correct_by_class"), setting.at("asked_by_class"))
        named = zip(About.of(results).class_names, shares.T, strict=True)
        rows += [setting.score("final_accuracy", own, name) for name, own in named]
    return Scores((*key_names(results), "class"), results.seeds, rows)


def prequential_by_task(about: About, setting: Setting) -> dict[int, np.ndarray]:
    """The test-then-train accuracy [seeds] on each scored task's samples, by its number from 1."""
    shares = _shares(*(counts.sum(axis=-1) for counts in _forecasts(about, setting)))
    return dict(enumerate(shares.T, start=1 + about.first_sets_scale))


def _forecasts(about: About, setting: Setting) -> list[np.ndarray]:
    """The samples that were right and that were asked, [seeds, scored tasks, C].

    A task that gave the inputs their scale was seen in advance, so it is not scored.
    """
    tallies = (np.diff(setting.curve(name), axis=1, prepend=0) for name in _PREQUENTIAL)
    return [tally[:, int(about.first_sets_scale) :] for tally in tallies]


def _shares(correct: np.ndarray, asked: np.ndarray) -> np.ndarray:
    return correct / np.where(asked > 0, asked, np.nan)


def scores_of(results: Results, found: list[Learning]) -> Scores:
    """The figures of summary.csv."""
    rows = [one.setting.score(*item) for one in found for item in one.metrics.items()]
    return Scores(key_names(results), results.seeds, rows)


def _learning(results: Results, setting: Setting) -> Learning:
    config, about, tasks = results.about["config"], About.of(results), setting.labels["tasks"]

    def recorded(metric: str) -> np.ndarray:
        blank = np.full((len(results.seeds), tasks, tasks), np.nan)
        return setting.curve(metric) if setting.records(metric) else blank

    classes = np.bincount(deal(about.classes, tasks, config.get("task_sizes", ())), minlength=tasks)
    # `Streamer` refuses a known task of one class, but an earlier release's runs have them.
    is_real = (classes > 1) | (config["scenario"] != "task")
    kept = np.flatnonzero(is_real) if is_real.any() else np.zeros(1, int)
    stages = [*kept[:-1], tasks - 1]  # The last is always the stream's end.
    # How many tasks came before a second label did.
    if setting.records("labels_seen") and config["scenario"] != "task":
        start = (setting.at("labels_seen") < 2).sum(axis=1)
    else:
        is_alone = config["scenario"] == "class" and classes[0] == 1
        start = np.full(len(results.seeds), int(is_alone and config["order"] == "ordered"))

    asked = recorded("asked")
    matrices = np.where(is_real, recorded("correct") / asked, np.nan)
    summary = continual_metrics(matrices[:, stages][:, :, kept], asked[:, 0, kept], start)
    curve, found = np.full(matrices.shape[:2], np.nan), summary._asdict()
    curve[:, stages] = summary.curve
    # A workdir without `added_controls` is from before balanced accuracy, and lacks its counts.
    if about.added_controls is not None:
        balanced = recorded("balanced").diagonal(axis1=1, axis2=2)
        average = np.ma.array(balanced, mask=np.isnan(curve)).mean(axis=1).filled(np.nan)
        found |= {"final_balanced_accuracy": balanced[:, -1], "average_balanced_accuracy": average}
    metrics = {name: found[name] for name in (*ACCURACIES, *_CHANGES) if name in found}
    if setting.records(_PREQUENTIAL[0]):
        correct, asked = (counts.sum(axis=1) for counts in _forecasts(about, setting))
        recalls = np.ma.masked_invalid(_shares(correct, asked))
        metrics["prequential_accuracy"] = correct.sum(axis=1) / asked.sum(axis=1)
        metrics["prequential_balanced_accuracy"] = recalls.mean(axis=1).filled(np.nan)

    notes = []
    if not is_real.all():
        notes.append("A task of one class cannot be failed, so those are in no figure.")
    if start.any():
        notes.append(
            "A learner that has seen one class cannot be wrong about it, so the averages, "
            "forgetting and backward transfer start with the task that brings a second."
        )
    return Learning(setting, stream_name(results, setting.key), matrices, curve, metrics, notes)


def _by_block(results: Results, one: Learning) -> tuple[np.ndarray, np.ndarray]:
    """The test rows that are right at the end, [seeds, B], and each block's rows, [B]."""
    about, correct = About.of(results), one.setting.at("correct_by_block")
    tested = about.rows[2]
    showings = np.nanmax(one.setting.curve("asked").sum(axis=-1)) / tested
    sizes = np.array(about.block_sizes or np.bincount(np.arange(tested) % correct.shape[-1]))
    return correct[:, : len(sizes)] / showings, sizes


def row_effects(results: Results, one: Learning) -> RowEffects | None:
    """How far the final accuracy moves without each block of test rows, if that was recorded."""
    if not one.setting.records("correct_by_block"):
        return None
    correct, sizes = _by_block(results, one)
    if (blocks := int(np.count_nonzero(sizes))) < 2:
        return None
    total, right = sizes.sum(), correct.sum(axis=1, keepdims=True)
    shifts = (right / total * sizes - correct) / total * np.sqrt(blocks / (blocks - 1))
    return RowEffects(shifts, 1 / total, blocks)


def gains(results: Results, found: list[Learning]) -> pd.DataFrame:
    """comparisons.csv: each GLS learner against the strongest control, if all of those ran."""
    by_key = {one.setting.key: one for one in found if one.setting.records("correct_by_block")}
    rows = []
    for key, learner in by_key.items():
        keys = [(name, *key[1:]) for name in CONTROLS]
        if "q" not in learner.setting.labels or not set(keys) <= set(by_key):
            continue
        everyone = [learner, *(by_key[control] for control in keys)]
        correct = np.array([_by_block(results, one)[0] for one in everyone])
        if not (is_paired := ~np.isnan(correct).any(axis=(0, 2))).any():
            continue
        gain = gain_over_strongest(correct[0], correct[1:], _by_block(results, learner)[1])
        plain, balanced = (
            np.array([one.metrics[name][is_paired].mean() for one in everyone])
            for name in ACCURACIES[:2]
        )
        rows.append(
            dict(zip(key_names(results), key, strict=True))
            | {"control": CONTROLS[plain[1:].argmax()], "control_accuracy": plain[1:].max()}
            | gain._asdict()
            | {"balanced_difference": balanced[0] - balanced[1:].max()}
        )
    return pd.DataFrame(rows)
