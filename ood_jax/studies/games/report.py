"""The games study's tables and notes."""

import string
from typing import Any

import numpy as np
import pandas as pd

from ood_jax.analysis import Report, Table, summarise
from ood_jax.analysis.text import format_summary
from ood_jax.studies.games.measures import Meanings
from ood_jax.studies.games.outcomes import SPLITS, Setting, ceiling, evaluated, settings
from ood_jax.studies.games.plots import plots
from ood_jax.studies.shared.common import seed_table
from ood_jax.sweep import Results

_TITLES = {"tree": "Game-1, on trees", "graph": "Game-2, on graphs", "visual": "The visual game"}
_SPREAD = "Mean ± standard deviation over seeds."
# Each measure's heading and format.
_LANGUAGE = {
    "posdis": ("posdis", ".3f"),
    "bosdis": ("bosdis", ".3f"),
    "nmi": ("nMI", ".3f"),
    "nmi_null": ("its null", ".3f"),
    "nmi_p_value": ("p", ".3f"),
    "symbols_used": ("symbols", ".1f"),
    "messages_used": ("messages", ".1f"),
    "length": ("length", ".2f"),
    "vocabulary_overlap": ("overlap", ".3f"),
    "speaker_agreement": ("agreement", ".3f"),
}
_MEANINGS = {
    "nmi": "The null is nMI's mean over 999 shuffles of the labels, and p the share that reach it, "
    "for the speaker and seed where that is largest. A split with one class has no nMI.",
    "messages_used": "Symbols and messages count the different ones that a speaker uses.",
    "vocabulary_overlap": "Of two speakers, overlap is the share of their symbols that both use, "
    "and agreement that of the objects on which they say the same.",
}
_CHECKS = {
    "shuffled_accuracy": "shuffled messages",
    "substituted_accuracy": "first symbol replaced",
    "worst_pair_accuracy": "worst pair",
}
_SAMPLES, _SAMPLED_SETTINGS, _WORDS = 6, 8, 30


def report(results: Results) -> Report:
    """Accuracies beside chance and the ceiling, the languages, and checks that they are used."""
    found, remarks = settings(results)
    tables = [_accuracies(results, found), _languages(results, found), _checks(results, found)]
    if (samples := _samples(results, found)) is not None:
        tables.append(samples)
    data = {"summary": _tidy(results, found), "seeds": _by_seed(results, found)}
    title, notes = _TITLES[results.about["config"]["game"]], [*_notes(results, found), *remarks]
    return Report(title, results, data, tables, plots(results, found), notes, headlines=2)


def _keys(results: Results, setting: Setting) -> dict[str, Any]:
    return {name: setting.labels[name] for name in ("encoder", *results.about["data"]["swept"])}


def _tidy(results: Results, found: list[Setting]) -> pd.DataFrame:
    swept = results.about["data"]["swept"]
    rows = [
        (s.labels["game"], s.labels["encoder"], split, *map(s.labels.get, swept), metric, *summary)
        for s in found
        for (split, metric), values in s.scores.items()
        for summary in [summarise(values)]
    ]
    columns = ["game", "encoder", "split", *swept, "metric", "mean", "std", "n"]
    return pd.DataFrame(rows, columns=columns)


def _by_seed(results: Results, found: list[Setting]) -> pd.DataFrame:
    cells = [
        (setting.labels["game"], split, setting.name, "", metric, setting.scores[split, metric])
        for metric in ("accuracy", Meanings.of(results.about).metric)
        for setting in found
        for split in ("test", "ood")
        if (split, metric) in setting.scores
    ]
    return seed_table(results.seeds, cells)


def _cell(setting: Setting, split: str, metric: str, spec: str = ".1f", scale: int = 100) -> str:
    values = setting.scores.get((split, metric))
    if values is None or (any(setting.runs) and np.isnan(values).all()):
        return "n/a"
    if metric == "nmi_p_value" and any(setting.runs):
        return format(np.nanmax(values), spec)
    return format_summary(summarise(scale * values), len(setting.runs), setting.diverged, spec)


def _accuracies(results: Results, found: list[Setting]) -> Table:
    splits = [split for split in SPLITS if evaluated(results, split)]
    rows = [
        _keys(results, setting)
        | {split: _cell(setting, split, "accuracy") for split in splits}
        | {"chance": f"{100 / (setting.labels['distractors'] + 1):.1f}"}
        | {
            f"ceiling on {evaluated(results, split):,} ({split})": (
                f"{100 * ceiling(results, setting, split):.1f}"
            )
            for split in splits
            if split in ("test", "ood")
        }
        for setting in found
    ]
    caption = (
        f"Percent, over all possible rounds and all pairs, with discrete messages. {_SPREAD} The "
        "ceiling is the most that so many messages allow among so many objects."
    )
    return Table("Accuracy", caption, pd.DataFrame(rows))


def _languages(results: Results, found: list[Setting]) -> Table:
    known = {metric for setting in found for _, metric in setting.scores}
    meanings = Meanings.of(results.about)
    styles = {meanings.metric: (meanings.heading, ".3f")} | _LANGUAGE
    shown = {metric: style for metric, style in styles.items() if metric in known}
    rows = [
        _keys(results, setting)
        | {"split": split}
        | {name: _cell(setting, split, metric, spec, 1) for metric, (name, spec) in shown.items()}
        for split in ("test", "ood")
        if evaluated(results, split)
        for setting in found
    ]
    texts = {meanings.metric: meanings.caption} | _MEANINGS
    caption = " ".join([_SPREAD, *(text for metric, text in texts.items() if metric in known)])
    return Table("Language", caption, pd.DataFrame(rows))


def _checks(results: Results, found: list[Setting]) -> Table:
    known = {metric for setting in found for _, metric in setting.scores}
    rows = [
        _keys(results, setting)
        | {"as sent": _cell(setting, "test", "accuracy")}
        | {name: _cell(setting, "test", key) for key, name in _CHECKS.items() if key in known}
        | ({"draw": setting.labels["draw"]} if results.about["config"]["draws"] > 1 else {})
        for setting in found
    ]
    caption = (
        "Test accuracy in percent. Shuffled messages should give chance. They and the replacements "
        f"are the first pair's, and those are among its 12 commonest first symbols. {_SPREAD}"
    )
    return Table("Does the listener need the message?", caption, pd.DataFrame(rows))


def _samples(results: Results, found: list[Setting]) -> Table | None:
    """As in Table 5.2: an object, and for each attribute the nearest one that differs in it."""
    seed = next(
        (at for at, runs in enumerate(zip(*(s.runs for s in found), strict=True)) if any(runs)), 0
    )
    runs = {s.name: run.metrics for s in found[:_SAMPLED_SETTINGS] if (run := s.runs[seed])}
    if not runs or "test/meanings" not in (first := next(iter(runs.values()))):
        return None
    meanings = np.array(first["test/meanings"][-1])
    differs = meanings != meanings[0]
    gaps = np.abs(meanings - meanings[0]) / np.ptp(meanings, axis=0).clip(1e-30)
    far = np.where(Meanings.of(results.about).quantities or False, gaps, differs).sum(axis=1)
    nearest = [int(np.where(own, far, np.inf).argmin()) for own in differs.T]
    rows = [*dict.fromkeys([0, *nearest])][:_SAMPLES]
    cells = {"object": [_in_words(results, meanings[row]) for row in rows]}
    for name, metrics in runs.items():
        said = (metrics["test/messages"][-1][0][row] for row in rows)
        cells[name] = [" ".join(map(str, message)) for message in said]
    caption = (
        f"The first speaker of seed {results.seeds[seed]}, on a training object and on the nearest "
        "ones that differ from it."
    )
    return Table("Sample messages", caption, pd.DataFrame(cells))


def _in_words(results: Results, meaning: np.ndarray) -> str:
    meanings = Meanings.of(results.about)
    if values := results.about["data"].get("values"):
        is_recorded = meaning.dtype.kind == "f"  # Otherwise every attribute is a code.
        return ", ".join(
            f"{own[0]}={value:g}" if is_recorded and is_quantity else own[int(value)]
            for own, value, is_quantity in zip(values, meaning, meanings.quantities, strict=True)
        )
    is_lettered = results.about["config"]["game"] == "tree" and len(meaning) <= 26
    if is_lettered and not np.any(meanings.quantities):
        return " ".join(map("{}{}".format, string.ascii_uppercase, meaning + 1))
    return " ".join(map("{:.4g}".format, meaning[:_WORDS])) + " ..." * (len(meaning) > _WORDS)


def _notes(results: Results, found: list[Setting]) -> list[str]:
    config, data = results.about["config"], results.about["data"]
    if config["game"] == "visual":
        others = "the held-out classes" if config["ood_data"] is None else "ood_data"
        notes = [
            f"test is new images like those of training, and ood is the images of {others}. blobs "
            "is Gaussian noise, on which agents that describe pixels succeed. All seeds share the "
            "splits, which data_seed changes."
        ]
        if config["end_symbol"] or max(config["message_length"]) > 1:
            notes.append(
                "Messages that are longer than a symbol, or can end, have recurrent agents. So "
                "they differ from one-symbol games in the networks too."
            )
    else:
        notes = [
            "test is new rounds among the training objects. ood has held-out objects only, as "
            "targets and as distractors, and each seed holds out others."
        ]
    for split, size in data["sizes"].items():
        if evaluated(results, split) < size:
            notes.append(
                f"{split} is measured on a sample of {evaluated(results, split):,} of its {size:,} "
                "objects (eval_objects)."
            )
    if "validation" in data["sizes"]:
        notes.append(
            f"Of {config['draws']} draws, the most accurate on validation is reported. Those "
            "objects are in neither training nor another split."
        )
    elif config["draws"] > 1:
        notes.append(
            f"These runs have no validation objects to select among their {config['draws']} draws, "
            "so the first is reported: the given rate and temperature."
        )
    sizes = ", ".join(f"{name} {count:,}" for name, count in data["parameters"].items())
    return [
        *notes,
        f"Parameters of a pair, in each encoder's first setting: {sizes}.",
        *data["notes"],
    ]
