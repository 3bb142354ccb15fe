"""The rank study's tables and plot."""

import itertools
import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ood_jax.analysis import Plot, Report, Summary, Table, rank_agreement
from ood_jax.analysis.plots import colour, literal
from ood_jax.analysis.text import format_number
from ood_jax.errors import some
from ood_jax.sweep import Results

_MAX_PLOTTED = 40
_SURENESS = ("best", "worst", "same_rank", "first")


def report(results: Results) -> Report:
    """The report of what `standings.describe` found."""
    data = results.about["data"]
    rankings, names = data["rankings"], data["algorithms"]
    order = np.argsort(rankings["average"]["ranks"], kind="stable").tolist()
    agreement = pd.DataFrame(
        [
            (one, other, rank_agreement(rankings[one]["ranks"], rankings[other]["ranks"]))
            for one, other in itertools.combinations(rankings, 2)
        ],
        columns=["ranking", "other", "kendall_tau"],
    )
    tables = [_side_by_side(data, order)]
    if len(agreement):
        caption = "Kendall's tau-b: 1 for the same order, and -1 for the reverse."
        taus = agreement["kendall_tau"].map(lambda t: "all tied" if math.isnan(t) else f"{t:.2f}")
        tables.append(Table("Agreement", caption, agreement.assign(kendall_tau=taus)))
    if "best" in rankings["average"]:
        tables.append(_sureness(data, order, results.about["config"]["resamples"]))
    summary = [
        (name, metric, ranking["values"][row], math.nan, min(data["seeds"][row]))
        for row, name in enumerate(names)
        for metric, ranking in rankings.items()
    ]
    ranks = [
        (name, metric, ranking["ranks"][row], *(ranking[k][row] for k in _SURENESS if k in ranking))
        for row, name in enumerate(names)
        for metric, ranking in rankings.items()
    ]
    extra = [key for key in _SURENESS if key in rankings["average"]]
    frames = {
        "summary": pd.DataFrame(summary, columns=["algorithm", "metric", *Summary._fields]),
        "ranks": pd.DataFrame(ranks, columns=["algorithm", "ranking", "rank", *extra]),
        "agreement": agreement,
    }
    caption = "Each algorithm's rank." + " Bars hold 95% of the bootstrap's." * bool(extra)
    plots = [Plot("ranks", caption, _figure(data, order[:_MAX_PLOTTED]))]
    shown = [*tables, _inputs(data, order)]
    return Report("Rankings", results, frames, shown, plots, data["notes"], len(tables))


def _number(value: float, values: Any) -> str:
    """With two decimals among percentages, and four among fractions."""
    return format_number(value, ".2f" if np.abs(values).max() > 1 else ".4f")


def _side_by_side(data: dict[str, Any], order: list[int]) -> Table:
    columns = {"algorithm": [data["algorithms"][row] for row in order]}
    for name, ranking in data["rankings"].items():
        values, ranks = ranking["values"], ranking["ranks"]
        columns[name.replace("_", " ")] = [
            f"{values[row] if name == 'score' else _number(values[row], data['means'])} "
            f"(rank {ranks[row]})"
            for row in order
        ]
    caption = f"Tasks: {some(data['tasks'], 12)}."
    caption += " Lower results are better." * data["lower_is_better"]
    if data["baseline"]:
        caption += (
            f" The score counts wins less losses against {data['baseline']}, beyond its error "
            "bar, and the average breaks its ties."
        )
    if data["difficulty"]:
        caption += " The weighted figure is the mean over tasks of difficulty times result."
    return Table("Rankings", caption, pd.DataFrame(columns))


def _sureness(data: dict[str, Any], order: list[int], resamples: int) -> Table:
    def cell(ranking: dict[str, Any], row: int) -> str:
        best, worst, same, _ = (ranking[key][row] for key in _SURENESS)
        return f"{ranking['ranks'][row]} in {same:.0%}; {best} to {worst}"

    rankings = data["rankings"]
    rows = [[data["algorithms"][r], *(cell(each, r) for each in rankings.values())] for r in order]
    caption = (
        f"Over {resamples:,} resamples of each task's seeds: how often the rank is the same, and "
        "the range that holds 95% of them. The difficulties are held fixed."
    )
    columns = ["algorithm", *(name.replace("_", " ") for name in rankings)]
    return Table("How sure each rank is", caption, pd.DataFrame(rows, columns=columns))


def _inputs(data: dict[str, Any], order: list[int]) -> Table:
    means, errors = np.array(data["means"], float), np.array(data["errors"], float)

    def cell(mean: float, error: float) -> str:
        return _number(mean, means) + ("" if math.isnan(error) else f" ± {_number(error, means)}")

    rows = [[data["algorithms"][row], *map(cell, means[row], errors[row])] for row in order]
    if data["difficulty"]:
        rows.append(["(difficulty)", *(f"{weight:.3g}" for weight in data["difficulty"])])
    caption = "Mean ± standard error over seeds, or as the table gives them."
    return Table("Results", caption, pd.DataFrame(rows, columns=["algorithm", *data["tasks"]]))


def _figure(data: dict[str, Any], order: list[int]) -> Figure:
    rankings = list(data["rankings"].values())
    figure = Figure(
        figsize=(3.5 + 1.6 * len(rankings), 1.4 + 0.3 * len(order)), layout="constrained"
    )
    axes = figure.add_subplot()
    for place, row in enumerate(order):
        # Apart, so that the bars do not hide each other.
        x = np.arange(len(rankings)) + 0.4 * (place / len(order) - 0.5)
        ranks, name = [each["ranks"][row] for each in rankings], literal(data["algorithms"][row])
        axes.plot(x, ranks, "o-", color=colour(place), label=f" {name[:40]}")
        if "best" in rankings[0]:
            best, worst = ([each[key][row] for each in rankings] for key in ("best", "worst"))
            axes.vlines(x, best, worst, color=colour(place), alpha=0.35, lw=3)
    axes.set_xticks(range(len(rankings)), [name.replace("_", " ") for name in data["rankings"]])
    axes.set_yticks(range(1, len(order) + 1))
    axes.set(ylim=(len(order) + 0.5, 0.5), xlim=(-0.4, len(rankings) - 0.6), ylabel="rank")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    return figure
