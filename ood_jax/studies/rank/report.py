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


def report(results: Results) -> Report:
    """The report of what `data.describe` found."""
    data = results.about["data"]
    rankings, names = data["rankings"], data["algorithms"]
    order = np.argsort(rankings["average"]["ranks"], kind="stable").tolist()
    agreement = pd.DataFrame(
        [
            (one, other, rank_agreement(rankings[one]["ranks"], rankings[other]["ranks"]))
            for one, other in itertools.combinations(rankings, 2)
            if len(names) > 1
        ],
        columns=["ranking", "other", "kendall_tau"],
    )
    has_intervals = "intervals" in rankings["average"]
    rows = [
        (
            name,
            key,
            ranking["values"][row],
            math.nan,
            min(data["seeds"][row]),
            ranking["ranks"][row],
        )
        for row, name in enumerate(names)
        for key, ranking in rankings.items()
    ]
    every = pd.DataFrame(rows, columns=["algorithm", "metric", *Summary._fields, "rank"])
    ranks = every[["algorithm", "metric", "rank"]].rename(columns={"metric": "ranking"})
    tables, caption = [_side_by_side(data, order)], "Each algorithm's rank."
    if len(agreement):
        about = "Kendall's tau-b: 1 for the same order, and -1 for the reverse."
        taus = agreement["kendall_tau"].map(lambda t: "all tied" if math.isnan(t) else f"{t:.2f}")
        tables.append(Table("Agreement", about, agreement.assign(kendall_tau=taus)))
    if has_intervals:
        tables.append(_sureness(data, order))
        bounds = (own.get("intervals", [[None, None]] * len(names)) for own in rankings.values())
        by_row = itertools.chain(*zip(*bounds, strict=True))
        ranks[["best", "worst"]] = pd.DataFrame(by_row, dtype="Int64")
        caption += " Bars are 95% intervals of the true rank."
        caption += " The score has none." if "score" in rankings else ""
    frames = {"summary": every.drop(columns="rank"), "ranks": ranks, "agreement": agreement}
    plots = [Plot("ranks", caption, _figure(data, order[:_MAX_PLOTTED]))]
    shown, stale = [*tables, _inputs(data, order)], data.get("stale_runs", 0)
    headlines = len(tables) if len(names) > 1 else len(shown)
    notes = _notes(data)
    return Report("Rankings", results, frames, shown, plots, notes, headlines, stale_sources=stale)


def _notes(data: dict[str, Any]) -> list[str]:
    """A workdir may hold a bootstrap's ranges, and not the seeds' values that intervals need."""
    if "same_rank" not in data["rankings"]["average"]:
        return data["notes"]
    return [
        *(note for note in data["notes"] if not note.endswith("look surer than they are.")),
        "The ranges of ranks in this workdir come from a bootstrap, which makes them too narrow, "
        "so they are left out. Run the ranking again for intervals.",
    ]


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
    caption += f" {'Lower' if data['lower_is_better'] else 'Higher'} results are better."
    if data["baseline"]:
        caption += (
            f" The score counts wins less losses against {data['baseline']}, beyond its error "
            "bar, and the average breaks its ties."
        )
    if data["difficulty"]:
        caption += " The weighted figure is the mean over tasks of difficulty times result."
    return Table("Rankings", caption, pd.DataFrame(columns))


def _sureness(data: dict[str, Any], order: list[int]) -> Table:
    columns = {"algorithm": [data["algorithms"][row] for row in order]}
    for name, ranking in data["rankings"].items():
        if "intervals" in ranking:
            columns[name.replace("_", " ")] = [
                "{} ({} to {})".format(ranking["ranks"][row], *ranking["intervals"][row])
                for row in order
            ]
    caption = (
        "Each rank, with a 95% interval of the rank that unlimited seeds would give on these tasks."
    )
    if data["difficulty"]:
        caption += " The difficulties are held fixed."
    if data["baseline"]:
        caption += " The score has no interval, as it depends on the number of seeds."
    return Table("How sure each rank is", caption, pd.DataFrame(columns))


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
        for at, each in zip(x, rankings, strict=True):
            if "intervals" in each:
                axes.vlines(at, *each["intervals"][row], color=colour(place), alpha=0.35, lw=3)
    axes.set_xticks(range(len(rankings)), [name.replace("_", " ") for name in data["rankings"]])
    axes.set_yticks(range(1, len(order) + 1))
    axes.set(ylim=(len(order) + 0.5, 0.5), xlim=(-0.4, len(rankings) - 0.6), ylabel="rank")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    return figure
