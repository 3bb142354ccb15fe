"""The games study's figures."""

import collections

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ood_jax.analysis import Plot, summarise
from ood_jax.analysis.plots import bar_panels, line_panels, literal, panel_grid, shaded_table
from ood_jax.data.readers.images.pixels import from_base64
from ood_jax.studies.games.measures import Meanings
from ood_jax.studies.games.outcomes import Setting
from ood_jax.sweep import Results

_MAX_SERIES, _MAX_MATRICES, _SYMBOLS, _IMAGES = 20, 6, 8, 10


def plots(results: Results, found: list[Setting]) -> list[Plot]:
    """Final results, learning curves, the substitution test, and the images behind symbols."""
    if not (finished := [setting for setting in found if any(setting.runs)]):
        return []
    shown = finished[:_MAX_SERIES]
    spread = "with the deviation over seeds." + f" The first {len(shown)} settings." * (
        len(shown) < len(finished)
    )
    substitution = (
        "Test accuracy in percent when the first symbol is replaced, for the first seed and pair, "
        "and its commonest first symbols. The diagonal is the message as it was sent."
    )
    finals = _finals(shown, Meanings.of(results.about))
    figures = [
        Plot("results", f"At the last step, {spread}", bar_panels(finals, "")),
        Plot("curves", f"Accuracy, {spread}", line_panels(_curves(shown), "step", "accuracy")),
        Plot("substitution", substitution, _substitutions(finished[:_MAX_MATRICES])),
    ]
    if "thumbnails" in results.about["data"]:
        caption = f"Test images behind the commonest messages of one speaker ({finished[0].name})."
        figures.append(Plot("symbols", caption, _symbols(results.about["data"], finished[0])))
    return figures


def _finals(settings: list[Setting], meanings: Meanings) -> pd.DataFrame:
    bars = {"accuracy": "accuracy", meanings.metric: meanings.heading}
    bars |= {"nmi": "nMI", "nmi_null": "nMI by chance"}
    rows = [
        (f"{title}, {split}", setting.name, *summarise(setting.scores[split, metric])[:2])
        for metric, title in bars.items()
        for split in ("test", "ood")
        for setting in settings
        if (split, metric) in setting.scores
    ]
    return pd.DataFrame(rows, columns=["panel", "series", "mean", "std"])


def _curves(settings: list[Setting]) -> pd.DataFrame:
    rows = []
    for setting in settings:
        runs = [run for run in setting.runs if run]
        for split in ("test", "ood"):
            if (name := f"{split}/accuracy") in runs[0].metrics:
                by_step = np.mean([run.metrics[name] for run in runs], axis=(2, 3)).T
                rows += [
                    (split, setting.name, step, *summarise(values)[:2])
                    for step, values in zip(runs[0].steps, by_step, strict=True)
                ]
    return pd.DataFrame(rows, columns=["panel", "series", "x", "mean", "std"])


def _substitutions(settings: list[Setting]) -> Figure:
    figure, grid = panel_grid(len(settings), columns=2 if len(settings) == 4 else 3, size=(4.4, 4))
    for axes, setting in zip(grid, settings, strict=True):
        last = setting.first or {}
        symbols, is_sent = last["substitution/symbols"], last["substitution/sent"] > 0
        percent = 100 * last["substitution/accuracy"][is_sent]
        shaded_table(axes, percent, [*symbols[is_sent]], [*symbols], full=100, spec=".0f")
        axes.set(xlabel="symbol heard", ylabel="symbol sent")
        axes.set_title(literal(setting.name), fontsize="medium", wrap=True)
    return figure


def _symbols(data: dict, setting: Setting) -> Figure:
    sheet = from_base64(data["thumbnails"])
    side = sheet.shape[1]
    images, behind = sheet.reshape(-1, side, side, 3), collections.defaultdict(list)
    said = (setting.first or {})["test/messages"][0]
    for image, message in zip(images, said, strict=False):
        behind[" ".join(map(str, message))].append(image)
    commonest = sorted(behind, key=lambda message: -len(behind[message]))[:_SYMBOLS]
    figure = Figure(figsize=(1 + 0.8 * _IMAGES, 0.85 * len(commonest)), layout="constrained")
    for place, message in enumerate(commonest, start=1):
        axes = figure.add_subplot(len(commonest), 1, place, frame_on=False)
        axes.imshow(np.concatenate(behind[message][:_IMAGES], axis=1))
        axes.set(xticks=[], yticks=[], xlim=(-0.5, _IMAGES * side - 0.5))
        axes.set_ylabel(message[:20], rotation=0, ha="right", va="center")
    return figure
