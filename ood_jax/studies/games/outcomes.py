"""From records to accuracies and measures of language, by setting, split and seed."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from ood_jax import analysis
from ood_jax.analysis.draws import best_draws
from ood_jax.progress import progress_bar
from ood_jax.studies.games.measures import Meanings
from ood_jax.sweep import Record, Results

SPLITS = ("test", "ood", "blobs", "validation", "train")


@dataclasses.dataclass
class Setting:
    """One encoder and value of each swept field, with the draw that was selected.

    Attributes:
        labels: Its trial's.
        name: What plots call it.
        runs: By seed, or None where a run is missing or diverged.
        diverged: How many of those diverged.
        scores: Values [seeds] by split and metric. NaN stands for no result.
    """

    labels: dict[str, Any]
    name: str
    runs: list[Record | None]
    diverged: int
    scores: dict[tuple[str, str], np.ndarray] = dataclasses.field(default_factory=dict)

    @property
    def first(self) -> dict[str, np.ndarray] | None:
        """The last metrics of its first finished seed."""
        return next((_last(run) for run in self.runs if run), None)


def settings(results: Results) -> tuple[list[Setting], list[str]]:
    """Each setting's results, and what the measures said of themselves."""
    found = _selected(results)
    total = len(found) * len(results.seeds)
    with (
        progress_bar("Measuring languages", total, "runs", True) as bar,
        warnings.catch_warnings(record=True) as remarks,
    ):
        warnings.simplefilter("always")
        for setting in found:
            blank = np.full(len(results.seeds), np.nan)
            setting.scores = {(s, "accuracy"): blank.copy() for s in SPLITS if _size(results, s)}
            for seed, run in enumerate(setting.runs):
                for key, value in _measures(results.about, _last(run)).items() if run else ():
                    setting.scores.setdefault(key, blank.copy())[seed] = value
                bar.update()
    return found, [*dict.fromkeys(str(remark.message) for remark in remarks)]


def evaluated(results: Results, split: str) -> int:
    """How many of a split's objects were evaluated."""
    size = _size(results, split)
    return size if split == "blobs" else min(size, results.about["config"]["eval_objects"])


def ceiling(results: Results, setting: Setting, split: str) -> float:
    """The best accuracy that the channel allows among a split's evaluated objects."""
    vocabulary, length = setting.labels["vocab_size"], setting.labels["message_length"]
    messages = vocabulary**length
    if results.about["config"]["end_symbol"]:
        messages = sum((vocabulary - 1) ** said for said in range(length + 1))
    distractors = setting.labels["distractors"]
    return analysis.accuracy_ceiling(evaluated(results, split), messages, distractors)


def _size(results: Results, split: str) -> int:
    return results.about["data"]["sizes"].get(split, 0)


def _selected(results: Results) -> list[Setting]:
    """Of each setting's draws, the best on validation objects, or without any, the first."""

    def setting(labels: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(value for field, value in labels.items() if field != "draw")

    def name(labels: dict[str, Any]) -> str:
        swept = results.about["data"]["swept"]
        return ", ".join([labels["encoder"], *(f"{field}={labels[field]}" for field in swept)])

    if not _size(results, "validation"):
        results = results.subset([trial for trial in results.trials if not trial.labels["draw"]])
    draws = best_draws(results, setting, "validation/accuracy").values()
    return [Setting(draw.labels, name(draw.labels), draw.runs, draw.diverged) for draw in draws]


def _last(run: Record) -> dict[str, np.ndarray]:
    return {name: np.array(values[-1]) for name, values in run.metrics.items()}


def _measures(about: dict[str, Any], last: dict[str, np.ndarray]) -> dict[tuple[str, str], float]:
    found: dict[tuple[str, str], float] = {}
    for split in SPLITS:
        own = {k.partition("/")[2]: v for k, v in last.items() if k.startswith(f"{split}/")}
        if own:
            measures = {"accuracy": own["accuracy"].mean()}
            if own["accuracy"].size > 1:
                measures["worst_pair_accuracy"] = own["accuracy"].min()
            if "messages" in own:
                measures |= {"shuffled_accuracy": own["shuffled"]}
                measures |= _language(own, Meanings.of(about), about["config"]["end_symbol"])
            # A measure that is undefined for every seed then has no row and no column.
            found |= {(split, k): float(v) for k, v in measures.items() if not np.isnan(v)}
    sent, replaced = last["substitution/sent"], last["substitution/accuracy"]
    others = (replaced.sum(axis=1) - replaced.diagonal()) / (len(sent) - 1)
    return found | {("test", "substituted_accuracy"): float(np.average(others, weights=sent))}


def _language(own: dict[str, np.ndarray], meanings: Meanings, end_symbol: bool) -> dict[str, Any]:
    """Means over the speakers, and how alike they speak."""

    def of_speaker(messages: np.ndarray) -> dict[str, float]:
        measures: dict[str, float] = {
            "symbols_used": analysis.symbols_used(messages, end_symbol=end_symbol),
            "messages_used": len(np.unique(messages, axis=0)),
        }
        if end_symbol:
            measures["length"] = np.count_nonzero(messages, axis=1).mean() + 1
        if "meanings" in own:
            measures |= meanings.measure(own["meanings"], messages, end_symbol)
        if "labels" in own:
            tested = analysis.nmi(own["labels"], messages)
            measures |= {"nmi": tested, "nmi_null": tested.null, "nmi_p_value": tested.p_value}
        return measures

    speakers = [*map(of_speaker, own["messages"])]
    means = {name: float(np.mean([one[name] for one in speakers])) for name in speakers[0]}
    if "labels" in own:
        means["nmi_p_value"] = max(one["nmi_p_value"] for one in speakers)
    if len(speakers) > 1:
        means["vocabulary_overlap"] = analysis.vocabulary_overlap(
            own["messages"], end_symbol=end_symbol
        )
        means["speaker_agreement"] = analysis.speaker_agreement(own["messages"])
    return means
