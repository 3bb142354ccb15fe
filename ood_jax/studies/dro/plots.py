"""The dro study's figures."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ood_jax.analysis import Plot, summarise
from ood_jax.analysis.plots import line_panels, paired_bars
from ood_jax.data import majority_and_minority
from ood_jax.studies.dro.experiment import METHODS
from ood_jax.studies.dro.outcomes import Outcomes

_MOST_BARS, _MOST_LINES = 30, 12


def plots(outcomes: Outcomes) -> list[Plot]:
    """The groups, the rounds, and for the made-up table its boundaries."""
    config = outcomes.config
    is_example = config["data"] is None and outcomes.setting.is_convex
    is_example &= outcomes.setting.features == 2 and not outcomes.setting.is_regression
    return [*([_boundaries(outcomes)] if is_example else []), _groups(outcomes), _rounds(outcomes)]


def _groups(outcomes: Outcomes) -> Plot:
    names, metrics = outcomes.setting.groups, outcomes.metrics
    excess = metrics[outcomes.excess][:, METHODS["erm"], : len(names)].mean(axis=0)
    shown = np.argsort(-excess, kind="stable")[:_MOST_BARS]
    held_out = "regret" if "test_regret" in metrics else "risk"
    panels = {outcomes.excess: "training excess risk", f"test_{held_out}": f"held-out {held_out}"}
    panels["test_accuracy" if outcomes.has_test else "train_accuracy"] = (
        f"{'held-out' if outcomes.has_test else 'training'} accuracy"
    )
    rows = [
        (title, names[group], method.upper(), *summarise(metrics[metric][:, model, group]))
        for metric, title in panels.items()
        if metric in metrics
        for group in shown
        for method, model in METHODS.items()
    ]
    frame = pd.DataFrame(rows, columns=["panel", "x", "series", "mean", "std", "n"])
    caption = "ERM and DRO by group, with the standard deviation over seeds."
    if len(shown) < len(names):
        caption += f" The {len(shown)} of {len(names):,} groups that ERM serves worst."
    figure = paired_bars(frame)
    # Small differences have long labels.
    for axes in figure.axes:
        axes.locator_params(axis="x", nbins=4)
    return Plot("groups", caption, figure)


def _rounds(outcomes: Outcomes) -> Plot:
    names, (rounds, weights, _) = outcomes.setting.groups, outcomes.history(0)
    shown = np.argsort(-outcomes["weights"][0], kind="stable")[:_MOST_LINES]
    rows = [
        ("The mixture", names[group], number, weight, 0.0)
        for group in shown
        for number, weight in zip(rounds, weights[:, group], strict=True)
    ]
    frame = pd.DataFrame(rows, columns=["panel", "series", "x", "mean", "std"])
    caption = f"Each group's weight by round, on seed {outcomes.seeds[0]}."
    if len(shown) < len(names):
        caption += f" The {len(shown)} of {len(names):,} groups with the most weight."
    figure = line_panels(frame, "round", "weight")
    figure.set_size_inches(9, 3.8)
    return Plot("weights", caption, figure)


def _boundaries(outcomes: Outcomes) -> Plot:
    table, last = majority_and_minority(outcomes.config["data_seed"]), outcomes.last[0]
    figure = Figure(figsize=(9.6, 5.2), layout="constrained")
    grid = np.stack(np.meshgrid(*[np.linspace(-5, 5, 3)] * 2), axis=-1)
    offset, factor = np.array(last["x_scaling"])
    for axes, (method, model) in zip(figure.subplots(1, 2), METHODS.items(), strict=True):
        for (group, y), rows in table[::3].groupby(["group", "y"]):
            look = {"s": 9, "alpha": 0.3} if group == "majority" else {"s": 22, "marker": "x"}
            axes.scatter(rows["x1"], rows["x2"], color=f"C{y}", label=f"{group}, class {y}", **look)
        bias, *weights = last["params"][model]
        outputs = (grid - offset) * factor @ weights + bias
        axes.contour(grid[..., 0], grid[..., 1], outputs, levels=[0], colors="black")
        scores = zip(
            outcomes.setting.groups, outcomes.metrics["train_accuracy"][0, model], strict=False
        )
        title = f"{method.upper()}: {', '.join(f'{name} {score:.0%}' for name, score in scores)}"
        axes.set(title=title, xlim=(-5, 5), ylim=(-5, 5), xlabel="x1", ylabel="x2", aspect=1)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    caption = (
        f"The made-up table after Słowik's Figure 3.1, with seed {outcomes.seeds[0]}'s boundaries "
        "and training accuracies. A third of the rows are drawn."
    )
    return Plot("boundaries", caption, figure)
