"""The report of a sweep that is no study of ours: each trial's last metrics, over seeds."""

import numbers
from typing import Any

import numpy as np
import pandas as pd

from ood_jax.analysis.plots import bar_panels, line_panels
from ood_jax.analysis.report import Plot, Report, Table
from ood_jax.analysis.statistics import Summary, summarise
from ood_jax.analysis.text import format_summary
from ood_jax.sweep import Results
from ood_jax.sweep.identity import run_id

_STATISTICS = ["metric", *Summary._fields]
_MAX_TABLE_ROWS = 500
_MAX_SERIES = 20


def sweep_report(results: Results) -> Report:
    """A row per trial, named by its labels. A metric that is an array is averaged in each run."""
    keys = _key_columns(results)
    finals = {name: _final_means(results, name) for name in results.metric_names}
    diverged = (results.status == "diverged").sum(axis=1).tolist()
    rows, cells = [], []
    for trial, key in enumerate(keys.itertuples(index=False, name=None)):
        summaries = {name: summarise(values[trial]) for name, values in finals.items()}
        rows += [(*key, name, *summary) for name, summary in summaries.items() if summary.n]
        texts = (
            format_summary(s, len(results.seeds), diverged[trial], ".4g")
            for s in summaries.values()
        )
        cells.append((*key, *texts))
    summary = pd.DataFrame(rows, columns=[*keys.columns, *_STATISTICS])
    table = pd.DataFrame(cells[:_MAX_TABLE_ROWS], columns=[*keys.columns, *finals])
    caption = f"At the last step; mean ± standard deviation over {len(results.seeds):,} seeds."
    if len(cells) > _MAX_TABLE_ROWS:
        caption += f" The first {_MAX_TABLE_ROWS} of {len(cells):,} trials; summary.csv has all."
    plots = _plots(summary, list(keys.columns)) if rows else []
    return Report(
        "Sweep", results, {"summary": summary}, [Table("Metrics", caption, table)], plots, []
    )


def _final_means(results: Results, metric: str) -> list[np.ndarray]:
    """Each trial's [seeds]. Trial by trial, as the metric's shape may differ between them."""
    means = []
    for trial in results.trials:
        records = (results.records.get(run_id(trial.id, seed)) for seed in results.seeds)
        values = [
            r.metrics[metric][-1] for r in records if r and r.status == "ok" and metric in r.metrics
        ]
        array = np.array(values, float)
        means.append(array.reshape(len(array), -1).mean(axis=1) if array.size else np.empty(0))
    return means


def _key_columns(results: Results) -> pd.DataFrame:
    """Each trial's labels, and its number too unless they tell the trials apart."""

    def cell(value: Any) -> Any:
        return value if isinstance(value, numbers.Real | str) else str(value)

    names = list(dict.fromkeys(name for trial in results.trials for name in trial.labels))
    rows = [tuple(cell(trial.labels.get(name, "")) for name in names) for trial in results.trials]
    columns = [f"{name}_label" if name in (*_STATISTICS, "trial") else name for name in names]
    keys = pd.DataFrame(rows, columns=columns, dtype=object)
    if not names or len(set(rows)) < len(rows):
        keys.insert(0, "trial", range(len(rows)))
    return keys


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _plots(summary: pd.DataFrame, keys: list[str]) -> list[Plot]:
    """Lines along the numeric label with the most values, or else bars. None if too crowded."""
    numeric = [key for key in keys if all(map(_is_number, summary[key]))]
    along = max(numeric, key=lambda key: summary[key].nunique(), default=None)
    if along is not None and (along == "trial" or summary[along].nunique() < 3):
        along = None
    others = [key for key in keys if key != along]
    series = [
        ", ".join(map("{}={}".format, others, row)) for row in summary[others].to_numpy(object)
    ]
    if len(np.unique(series)) > _MAX_SERIES:
        return []
    frame = summary[["mean", "std"]].assign(panel=summary["metric"], series=series)
    figure = (
        bar_panels(frame, "mean")
        if along is None
        else line_panels(frame.assign(x=summary[along]), along, "mean")
    )
    return [Plot("metrics", "Each metric's mean and standard deviation over seeds.", figure)]
