"""The report of a sweep that is no study of ours: each trial's last metrics, over seeds."""

import dataclasses
import numbers
from typing import Any

import numpy as np
import pandas as pd

from ood_jax.analysis.plots import bar_panels, line_panels
from ood_jax.analysis.report import Plot, Report, Table
from ood_jax.analysis.scores import Scores
from ood_jax.analysis.selection import Chosen, select, settings_of
from ood_jax.analysis.statistics import Summary
from ood_jax.sweep import Results

_STATISTICS = ["metric", *Summary._fields]
_MAX_TABLE_ROWS = 500
_MAX_SERIES = 20


def sweep_report(results: Results) -> Report:
    """A row per trial, named by its labels. A metric that is an array is averaged in each run."""
    keys, rows = _key_columns(results), []
    for number, trial in enumerate(results.trials):
        (setting,) = settings_of(dataclasses.replace(results, trials=[trial]), ())
        setting = select(setting, np.zeros(setting.status.shape))
        means = setting.measure(_means)
        blank = np.full(len(results.seeds), np.nan)
        own = [setting.score(m, means.get(m, blank), number) for m in results.metric_names]
        if dropped := setting.count("dropped"):
            # The seeds on which it went on are its best, so their mean would flatter it.
            absent = f"dropped on {dropped:,} of {len(results.seeds):,} seeds"
            own = [score._replace(values=blank, absent=absent) for score in own]
        rows += own
    scores = Scores(("trial",), results.seeds, rows)
    figures = scores.summarise().query("n > 0")
    summary = keys.iloc[figures.pop("trial")].set_axis(figures.index).join(figures)
    cells = scores.where(trial=range(_MAX_TABLE_ROWS)).pivot(["trial"], "metric", spec=".4g")
    table = pd.concat([keys[:_MAX_TABLE_ROWS], cells.iloc[:, 1:]], axis=1)
    caption = f"At the last step; mean ± standard deviation over {len(results.seeds):,} seeds."
    if len(keys) > _MAX_TABLE_ROWS:
        caption += f" The first {_MAX_TABLE_ROWS} of {len(keys):,} trials; summary.csv has all."
    data = {"summary": summary.reset_index(drop=True).infer_objects()}
    plots = _plots(data["summary"], list(keys.columns)) if len(summary) else []
    return Report("Sweep", results, data, [Table("Metrics", caption, table)], plots, [])


def _means(chosen: Chosen) -> dict[str, float]:
    return {name: values.mean() for name, values in chosen.metrics.items() if values.size}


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
