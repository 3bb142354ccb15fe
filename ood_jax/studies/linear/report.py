"""The linear study's tables, plots and notes."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from ood_jax.analysis import Interval, Plot, Report, Table, summarise
from ood_jax.analysis.plots import bar_panels, line_panels
from ood_jax.analysis.text import format_interval, format_summary
from ood_jax.studies.linear.config import ALGORITHMS, SIZES, Cell, Config, OwnAlgorithm
from ood_jax.studies.linear.outcomes import (
    Outcome,
    by_environment,
    by_seed,
    compare_with_erm,
    never_on,
    select,
    tidy_tables,
)
from ood_jax.sweep import Results
from ood_jax.sweep.identity import run_id

_ERROR = "Mean squared error on example1 and 1s, and the share of wrong labels on the others"


def report(results: Results) -> Report:
    """The report of a linear sweep, finished or not."""
    settings = results.about["config"]
    names = [name if name in ALGORITHMS else OwnAlgorithm(name) for name in settings["algorithms"]]
    config = Config(**{**settings, "algorithms": names})
    outcomes = select(results, config)
    comparisons = compare_with_erm(outcomes)
    return Report(
        title="Linear unit tests",
        results=results,
        data={
            **tidy_tables(outcomes, comparisons, config.swept),
            "seeds": by_seed(outcomes, config, results.seeds),
        },
        tables=_tables(config, outcomes, comparisons),
        plots=_plots(config, outcomes),
        notes=_notes(config, outcomes),
    )


def _tables(
    config: Config, outcomes: dict[Cell, Outcome], comparisons: dict[Cell, Interval]
) -> list[Table]:
    def by_problem(texts: Callable[[Cell], dict[str, str]], part: str = "") -> pd.DataFrame:
        """A column per problem, and a row per method, size and name that `texts` gives."""
        rows: dict[tuple[object, ...], dict[str, dict[str, str]]] = {}
        for cell in config.cells:
            parts = rows.setdefault((cell.algorithm, *(getattr(cell, n) for n in config.swept)), {})
            for name, text in (texts(cell) if cell in outcomes else {}).items():
                parts.setdefault(name, {})[cell.problem] = text
        cells = [
            (*key, name, *(row.get(problem, "n/a") for problem in config.problems))
            for key, parts in rows.items()
            for name, row in (parts or {"": {}}).items()
        ]
        frame = pd.DataFrame(cells, columns=["algorithm", *config.swept, part, *config.problems])
        return frame if part else frame.drop(columns="")

    def overall(metric: str, spec: str = ".3f") -> pd.DataFrame:
        def text(cell: Cell) -> dict[str, str]:
            summary = summarise(outcomes[cell].overall(metric))
            return {
                "": format_summary(summary, config.seeds, outcomes[cell].count("diverged"), spec)
            }

        return by_problem(text)

    def environments(cell: Cell) -> dict[str, str]:
        summaries = by_environment(outcomes[cell], "test_error")
        diverged = outcomes[cell].count("diverged")
        texts = [format_summary(summary, config.seeds, diverged) for summary in summaries.values()]
        # A cell without results has one text, for all its environments.
        return {f"E{env + 1}": texts[env % len(texts)] for env in range(cell.n_envs)}

    def choice(cell: Cell) -> dict[str, str]:
        names = outcomes[cell].results.trials[0].labels["hyperparameters"]
        if not (choices := outcomes[cell].choices()):
            return dict.fromkeys(["draw", *names], "none")
        draw, seeds, values = choices[0]
        share = f" ({seeds} of {config.seeds} seeds)" if seeds < config.seeds else ""
        return {"draw": f"{draw}{share}", **{name: _setting(values[name]) for name in names}}

    scale = _scale(config)
    tables = [
        Table("Test error", f"{_ERROR}, averaged over environments. {scale}", overall("test_error"))
    ]
    if comparisons:
        caption = "Test error minus ERM's on the same seeds, with a 95% interval over seeds."
        frame = by_problem(
            lambda c: (
                {"": format_interval(comparisons[c], config.seeds)} if c in comparisons else {}
            )
        )
        tables.append(Table("Difference from ERM", caption, frame[frame["algorithm"] != "erm"]))
    chosen = (
        "The draw that most seeds chose." if config.selection == "per_seed" else "The chosen draw."
    )
    return [
        *tables,
        Table("Spurious share", f"{_share(config)}.", overall("spurious_share", ".5f")),
        Table("Hyperparameters", f"{chosen} Draw 0 is the defaults.", by_problem(choice, "name")),
        Table("Test error by environment", f"{_ERROR}. {scale}", by_problem(environments, "env")),
    ]


def _setting(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _share(config: Config) -> str:
    caption = "The share of the weights' squared norm that lies on spurious features"
    if not {"example2", "example2s"} & set(config.problems):
        return caption
    return (
        f"{caption}. In example2 and 2s those are 100 times larger than the others, so a share of "
        "0.0001 can decide the prediction"
    )


def _scale(config: Config) -> str:
    fixed = [f"{name} {getattr(config, name)[0]:,}" for name in SIZES if name not in config.swept]
    fixed += ["effects_per_env"] * config.effects_per_env
    seeds = (
        f"Mean ± standard deviation over {config.seeds:,} seeds" if config.seeds > 1 else "One seed"
    )
    rule = "for each seed" if config.selection == "per_seed" else "once for all seeds"
    choice = f"The best of {config.draws:,} draws is chosen {rule}, by validation error."
    choice = choice if config.draws > 1 else "Hyperparameters are the defaults."
    return f"{seeds}; {', '.join([f'{config.steps:,} steps', *fixed])}. {choice}"


def _notes(config: Config, outcomes: dict[Cell, Outcome]) -> list[str]:
    notes = [
        f"n/a: {c.algorithm} does not apply, as {c.inapplicable() or f'n_envs is {c.n_envs}'}."
        for c in config.cells
        if c not in outcomes
    ]
    if "oracle" in config.algorithms:
        notes.append(
            "oracle is a reference, not a rival: it trains and validates on test-like data."
        )
    if any(cell.algorithm == "isr_mean" and cell.n_envs <= cell.dim_spu for cell in outcomes):
        notes.append(
            "isr_mean needs more environments than spurious features. Without them it keeps "
            "an arbitrary part of the directions that do not vary."
        )
    for cell, outcome in outcomes.items():
        if late := never_on(outcome.results, config.steps).sum():
            notes.append(
                f"{cell.algorithm} never comes on in {late} of its {config.draws} draws, which are "
                "left out."
            )
    missing: dict[tuple[str, str], int] = {}
    for cell, outcome in outcomes.items():
        key = cell.problem, cell.algorithm
        missing[key] = missing.get(key, 0) + outcome.count("missing")
    for problem in config.problems:
        if counts := [f"{a} {n:,}" for (p, a), n in missing.items() if p == problem and n]:
            notes.append(f"Runs missing on {problem}: {', '.join(counts)}.")
    return list(dict.fromkeys(notes))


def _plots(config: Config, outcomes: dict[Cell, Outcome]) -> list[Plot]:
    finished = {cell: outcome for cell, outcome in outcomes.items() if outcome.choices()}
    if not finished:
        return []
    along, *others = config.swept or [""]

    def frame(points: list[tuple[Cell, float, np.ndarray]], sizes: list[str]) -> pd.DataFrame:
        rows = [
            (
                ", ".join([cell.problem, *(f"{n} {getattr(cell, n)}" for n in sizes)]),
                cell.algorithm,
                x,
                *summarise(values),
            )
            for cell, x, values in points
        ]
        whole = pd.DataFrame(rows, columns=["panel", "series", "x", "mean", "std", "n"])
        return whole.astype({"series": pd.CategoricalDtype(config.algorithms)})

    plots = []
    spread = "Mean and standard deviation over seeds."
    for metric, caption in (("test_error", _ERROR), ("spurious_share", _share(config))):
        label = metric.replace("_", " ")
        points = [
            (cell, getattr(cell, along, 0), o.overall(metric)) for cell, o in outcomes.items()
        ]
        rows = frame(points, others)
        figure = line_panels(rows, along, label) if along else bar_panels(rows, label)
        plots.append(Plot(metric, f"{caption}. {spread}", figure))
    if 0 < config.eval_every < config.steps:
        points = [(cell, *point) for cell, o in finished.items() for point in _learning_curve(o)]
        figure = line_panels(frame(points, config.swept), "step", "test error")
        plots.append(Plot("curves", f"The chosen draws during training. {spread}", figure))
    return plots


def _learning_curve(outcome: Outcome) -> list[tuple[int, np.ndarray]]:
    """Each evaluation's step, and the chosen runs' test errors there."""
    results = outcome.results
    records = [
        results.records[run_id(results.trials[draw].id, seed)]
        for draw, seed in zip(outcome.chosen, results.seeds, strict=True)
        if draw >= 0
    ]
    errors = np.mean([record.metrics["test_error"] for record in records], axis=-1)
    return list(zip(records[0].steps, errors.T, strict=True))
