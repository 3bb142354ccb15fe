"""Figures with a panel per task. They use no pyplot, so they need no screen and leave no state."""

import math
from collections.abc import Collection, Iterator, Sequence

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

MAX_PANELS = 24
_MARKERS = "osD^v<>PX*h"


def bar_panels(frame: pd.DataFrame, label: str) -> Figure:
    """Bars of `mean` with whiskers of `std`, for each `series` in each `panel`.

    A series keeps its place in every panel: marked n/a where it has no row, and "no result" where
    its mean is NaN. The others' means stand beside their bars.
    """
    series = _series(frame)
    figure, panels = _panels(frame, height=1.1 + 0.22 * len(series))
    for axes, rows in panels:
        places = [series.index(name) for name in rows["series"]]
        colours = [colour(place) for place in places]
        axes.barh(places, rows["mean"], xerr=rows["std"], color=colours, error_kw={"lw": 1})
        means = dict(zip(places, rows["mean"], strict=True))
        for place in range(len(series)):
            text = f"{means[place]:#.3g}".rstrip(".") if place in means else "n/a"
            style = {"va": "center", "fontsize": "small", "transform": axes.get_yaxis_transform()}
            axes.text(1.01, place, "no result" if text == "nan" else text, style)
        axes.set_yticks(range(len(series)), map(literal, series))
        axes.set(ylim=(len(series) - 0.4, -0.6), xlabel=literal(label))
        if not (rows["mean"] < 0).any():
            axes.set_xlim(left=0)
        axes.grid(axis="x", alpha=0.3)
    return figure


def interval_panels(frame: pd.DataFrame, label: str) -> Figure:
    """Each `difference` from `low` to `high`, for each `series` and `baseline` in each `panel`.

    A point is filled if its interval leaves out 0.
    """
    series, baselines = _series(frame), list(dict.fromkeys(frame["baseline"]))
    figure, panels = _panels(frame, height=1.3 + (0.12 + 0.1 * len(baselines)) * len(series))
    lines = {}
    for axes, rows in panels:
        axes.axvline(0, color="0.3", lw=0.8)
        for baseline, own in rows.groupby("baseline", sort=False):
            place = baselines.index(baseline)
            shade, offset = colour(place), 0.7 * ((place + 0.5) / len(baselines) - 0.5)
            at = [series.index(name) + offset for name in own["series"]]
            lines[f"less {baseline}"] = axes.hlines(at, own["low"], own["high"], color=shade)
            is_clear = (own["low"] > 0) | (own["high"] < 0)
            faces = [shade if clear else "white" for clear in is_clear]
            axes.scatter(own["difference"], at, 22, faces, edgecolor=shade, zorder=3)
        axes.set_yticks(range(len(series)), map(literal, series))
        axes.set(ylim=(len(series) - 0.4, -0.6), xlabel=literal(label))
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.grid(axis="x", alpha=0.3)
    legend = list(lines.values()), list(map(literal, lines))
    figure.legend(*legend, loc="outside upper center", ncols=min(len(lines), 3), frameon=False)
    return figure


def paired_bars(frame: pd.DataFrame) -> Figure:
    """Bars of `mean` with whiskers of `std`: each `series` side by side at each name in `x`."""
    series, names = _series(frame), list(dict.fromkeys(frame["x"]))
    figure, panels = _panels(frame, height=1.6 + 0.17 * len(series) * len(names))
    thickness = 0.8 / len(series)
    for index, (axes, rows) in enumerate(panels):
        for place, name in enumerate(series):
            bars = rows[rows["series"] == name]
            at = [names.index(x) - 0.4 + (place + 0.5) * thickness for x in bars["x"]]
            shade, label = colour(place), literal(name)
            axes.barh(at, bars["mean"], thickness, xerr=bars["std"], color=shade, label=label)
        axes.set_yticks(range(len(names)), [literal(name)[:40] * (index == 0) for name in names])
        axes.set_ylim(len(names) - 0.4, -0.6)
        axes.grid(axis="x", alpha=0.3)
    legend = axes.get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=len(series), frameon=False)
    return figure


def line_panels(
    frame: pd.DataFrame, x_label: str, y_label: str, level: Collection[str] = ()
) -> Figure:
    """Lines of `mean` against `x` in a band of `std`, for each `series` in each `panel`.

    The series in `level` do not depend on x, and are dashed.
    """
    series = _series(frame)
    figure, panels = _panels(frame, height=3.0)
    lines = {}
    for axes, rows in panels:
        for name, points in rows.sort_values("x").groupby("series", observed=True):
            place = series.index(name)
            x, mean, std = (points[column].to_numpy(float) for column in ("x", "mean", "std"))
            marker = _MARKERS[place % len(_MARKERS)] if len(x) <= 30 else None
            (lines[name],) = axes.plot(x, mean, color=colour(place), marker=marker, markersize=4)
            if name in level:
                lines[name].set(marker="", linestyle="--")
            axes.fill_between(x, mean - std, mean + std, color=colour(place), alpha=0.12, lw=0)
        axes.set(xlabel=literal(x_label), ylabel=literal(y_label))
        x = np.unique(rows["x"].to_numpy(float))
        if x[0] > 0 and np.median(x) < x[-1] / 4:
            axes.set_xscale("log")
        else:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=bool((x % 1 == 0).all())))
        if not (rows["mean"] < 0).any():
            axes.set_ylim(bottom=max(axes.get_ylim()[0], -0.02 * axes.get_ylim()[1]))
        axes.grid(alpha=0.3)
    if len(series) > 1:
        shown = [name for name in series if name in lines]
        handles, labels = [lines[name] for name in shown], [literal(name) for name in shown]
        figure.legend(handles, labels, loc="outside right upper", frameon=False)
        figure.set_figheight(max(figure.get_figheight(), 0.3 + 0.22 * len(shown)))
    return figure


def panel_grid(count: int, columns: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    """So many panels, row by row, each of this width and height in inches."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def shaded_table(
    axes: Axes,
    values: np.ndarray,
    rows: Sequence[object],
    columns: Sequence[object],
    full: float,
    spec: str,
    room: int = 100,
) -> None:
    """values[rows, columns], from 0 to `full`, as shades and as numbers. A NaN is left blank.

    With more columns than there is `room` for, the numbers go, and the names are thinned.
    """
    # Short of the darkest blue, on which the numbers could not be read.
    axes.imshow(values, vmin=0, vmax=1.5 * full, cmap="Blues", aspect="auto")
    if values.shape[1] <= room:
        for (row, column), value in np.ndenumerate(values):
            text = "" if np.isnan(value) else format(value, spec)
            # The layout need not measure what lies within the panel.
            axes.text(column, row, text, ha="center", va="center", size="x-small", in_layout=False)
    for axis, names in ((axes.xaxis, columns), (axes.yaxis, rows)):
        stride = math.ceil(len(names) / room)
        shown = [literal(name) for name in names[::stride]]
        axis.set_ticks(range(0, len(names), stride), shown, fontsize="x-small")
    axes.set_frame_on(False)


def _panels(
    frame: pd.DataFrame, height: float
) -> tuple[Figure, Iterator[tuple[Axes, pd.DataFrame]]]:
    groups = list(frame.groupby("panel", sort=False))
    shown = groups[:MAX_PANELS]
    # Filled column by column, so that a problem stands above its variant.
    n_rows = math.ceil(len(shown) / 3) if len(shown) != 4 else 2
    n_columns = math.ceil(len(shown) / n_rows)
    figure = Figure(figsize=(2 + 3.4 * n_columns, height * n_rows), layout="constrained")
    if len(shown) < len(groups):
        figure.suptitle(f"The first {len(shown)} of {len(groups)} panels")
    # The gaps show which panel a title, or a number beside a bar, belongs to.
    grid = figure.add_gridspec(n_rows, n_columns, wspace=0.08, hspace=0.08)

    def panel(index: int, title: str) -> Axes:
        axes = figure.add_subplot(grid[index % n_rows, index // n_rows])
        axes.set_title(literal(title))
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
        return axes

    return figure, ((panel(index, title), rows) for index, (title, rows) in enumerate(shown))


def _series(frame: pd.DataFrame) -> list[str]:
    """The column's categories if it has them, and otherwise its values as they first come."""
    column = frame["series"]
    return list(column.cat.categories if column.dtype == "category" else dict.fromkeys(column))


def colour(place: int) -> tuple[float, ...]:
    """That of the series at this place: tab20's ten strong colours, and then its pale ones."""
    return mpl.colormaps["tab20"]((2 * place + place // 10) % 20)


def literal(text: object) -> str:
    """Keeps Matplotlib from reading dollar signs as mathematics."""
    return str(text).replace("$", r"\$")
