"""The vision study's figures."""

import numpy as np
import pandas as pd

from ood_jax.analysis import Plot, summarise
from ood_jax.analysis.pictures import attention_tables, image_rows
from ood_jax.analysis.plots import line_panels
from ood_jax.data.readers.images.pixels import from_base64
from ood_jax.studies.vision.outcomes import Outcomes
from ood_jax.sweep import Results

_ATTENTION = "attention/"
_PANELS = {
    "sort_of_clevr": "{} held out",
    "not_so_clevr": "{} held out",
    "multi_mnist": "trained on {} digits",
    "synbols": "{} split",
}


def plots(results: Results, found: Outcomes) -> list[Plot]:
    """Sample images, learning curves, and where each NFM attends."""
    data = results.about["data"]
    rows = {
        part: [(from_base64(sample["png"]), sample["caption"]) for sample in samples]
        for part, samples in data["samples"].items()
    }
    figures = [Plot("samples", "Images as the task draws them, with answers.", image_rows(rows))]
    title = _PANELS[results.about["config"]["task"]]
    if len(curves := _curves(found, data)):
        curves["panel"] = curves["panel"].map(title.format)
        for part in ("test", "training"):
            figure = line_panels(curves[curves["part"] == part], "epoch", f"{part} accuracy")
            caption = f"Accuracy on the {part} images, with the deviation over seeds."
            caption += " It is the mean since the last point, with dropout on." * (part != "test")
            figures.append(Plot(f"{part}-curves", caption, figure))
    if attention := _attention(found, title):
        caption = "The last step's attention, as a mean over test images, places, heads and seeds."
        figures.append(Plot("attention", caption, attention_tables(attention)))
    return figures


def _curves(found: Outcomes, data: dict) -> pd.DataFrame:
    rows = []
    for (variant, model), runs in found.runs.items():
        if not (finished := [run for run in runs if run]):
            continue
        per_epoch = max(data["images"][variant][0] // data["batch_sizes"][model], 1)
        by_part = {
            "test": [np.divide(r.metrics["correct/all"], r.metrics["asked/all"]) for r in finished],
            "training": [np.array(r.metrics["train_accuracy"]) for r in finished],
        }
        rows += [
            (part, variant, model, step / per_epoch, *summarise(values)[:2])
            for part, by_seed in by_part.items()
            for step, values in zip(finished[0].steps, np.transpose(by_seed), strict=True)
        ]
    return pd.DataFrame(rows, columns=["part", "panel", "series", "x", "mean", "std"])


def _attention(found: Outcomes, title: str) -> dict[str, dict[str, np.ndarray]]:
    panels: dict[str, dict[str, np.ndarray]] = {}
    for (variant, model), runs in found.runs.items():
        finished = [run.metrics for run in runs if run]
        for name in finished[0] if finished else ():
            if name.startswith(_ATTENTION):
                mean = np.mean([metrics[name][-1] for metrics in finished], axis=0)
                panels.setdefault(f"{model}, {title.format(variant)}", {})[name] = mean
    return panels
