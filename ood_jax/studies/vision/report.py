"""The vision study's tables and notes."""

import numpy as np
import pandas as pd

from ood_jax.analysis import Report, Table, paired_bootstrap, summarise
from ood_jax.analysis.text import format_interval, format_summary
from ood_jax.studies.shared.common import seed_table
from ood_jax.studies.vision.config import NFM, digit_counts
from ood_jax.studies.vision.outcomes import Outcomes, Scores, metric_name
from ood_jax.studies.vision.plots import plots
from ood_jax.sweep import Results

_TITLES = {
    "sort_of_clevr": "Sort-of-CLEVR",
    "not_so_clevr": "Not-so-CLEVR",
    "multi_mnist": "Multi-object MNIST",
    "synbols": "Synbols",
}
_COLUMNS = {
    "sort_of_clevr": "Columns: how many combinations of colour and shape training lacks.",
    "not_so_clevr": "Columns: the object that training lacks.",
    "multi_mnist": "Columns: the numbers of digits in training. All classes must be right.",
    "synbols": "Columns: the split.",
}
_SUBSETS = {
    "all": "Test accuracy",
    "relational": "Relational questions",
    "non_relational": "Non-relational questions",
    "held_out": "Questions that name a held-out object",
    "held_out_shape": "The shape of a held-out object",
    "same": "Equal pairs",
    "other_colour": "Pairs that differ in colour",
    "shape_only": "Pairs that differ in shape alone",
}
_RULES = {
    "commonest_answer": "gives each kind of question its commonest answer in training",
    "shape_from_colour": "sees everything but a restricted colour's shape, and assumes training's",
    "compare_colours": "calls two objects the same if their colours are",
}


def report(results: Results) -> Report:
    """Accuracies at the last step, beside the task's baselines."""
    task, found = results.about["config"]["task"], Outcomes(results)
    caption = f"Percent at the last step: mean ± standard deviation over seeds. {_COLUMNS[task]}"
    tables = [
        Table(title, caption, _accuracies(found, metric_name(subset)))
        for subset, title in _SUBSETS.items()
        if metric_name(subset) in found.metrics
    ]
    if task == "multi_mnist":
        title = "Accuracy by the number of digits"
        tables.append(Table(title, f"{caption} † marks a number seen in training.", _counts(found)))
    headlines = len(tables)
    comparisons, cells = _comparisons(task, found)
    if len(cells):
        explained = "Differences in test accuracy, as fractions, with 95% intervals over seeds."
        tables.append(Table("What NFM adds", explained, cells))
    tables.append(Table("Models", "Trained parameters.", _sizes(results, found)))
    data = {
        "summary": _tidy(task, found.scores, "model"),
        "baselines": _tidy(task, found.baselines, "rule"),
        "comparisons": comparisons,
        "seeds": _by_seed(task, found, results.seeds),
    }
    notes = _notes(results, found)
    return Report(_TITLES[task], results, data, tables, plots(results, found), notes, headlines)


def _tidy(task: str, scores: Scores, who: str) -> pd.DataFrame:
    rows = [(task, *key, *summarise(values)) for key, values in scores.items()]
    return pd.DataFrame(rows, columns=["task", "variant", who, "metric", "mean", "std", "n"])


def _by_seed(task: str, found: Outcomes, seeds: list[int]) -> pd.DataFrame:
    cells = [
        (task, variant, model, "", metric, found.scores[variant, model, metric])
        for metric in found.metrics
        for variant, model in found.runs
        if (variant, model, metric) in found.scores
    ]
    return seed_table(seeds, cells)


def _cell(found: Outcomes, variant: str, who: str, metric: str) -> str:
    scores = found.scores if who in found.models else found.baselines
    if (values := scores.get((variant, who, metric))) is None:
        overall = scores.get((variant, who, "test_accuracy"), np.array(np.nan))
        if not np.isnan(overall).all():
            return "n/a"
        values = overall
    diverged = found.diverged.get((variant, who), 0)
    return format_summary(summarise(100 * values), found.seeds, diverged, ".1f")


def _accuracies(found: Outcomes, metric: str) -> pd.DataFrame:
    rules = dict.fromkeys(rule for _, rule, _ in found.baselines)
    names = {model: model for model in found.models} | {rule: f"rule: {rule}" for rule in rules}
    rows = [[names[who], *(_cell(found, v, who, metric) for v in found.variants)] for who in names]
    return pd.DataFrame(rows, columns=["model", *found.variants])


def _counts(found: Outcomes) -> pd.DataFrame:
    def cell(variant: str, model: str, count: int) -> str:
        mark = " †" * (count in digit_counts(variant))
        return _cell(found, variant, model, metric_name(f"digits_{count}")) + mark

    rows = [
        [model, count, *(cell(variant, model, count) for variant in found.variants)]
        for model in found.models
        for count in range(1, 6)
    ]
    return pd.DataFrame(rows, columns=["model", "tested on", *found.variants])


def _comparisons(task: str, found: Outcomes) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each NFM model against its backbone and its control, paired by seed: tidy, and to read."""
    pairs = [(model, model.removesuffix(NFM)) for model in found.models if model.endswith(NFM)]
    pairs = [pair for pair in (*pairs, ("cnn_nfm", "cnn_matched")) if set(pair) <= {*found.models}]
    jump = 0.5 * (task == "not_so_clevr")  # A seed either learns it or stays at chance.
    tidy, rows = [], []
    for pair in pairs:
        rows.append([" - ".join(pair)])
        for variant in found.variants:
            scores = (found.scores[variant, model, "test_accuracy"] for model in pair)
            interval = paired_bootstrap(*scores, jump=jump)
            tidy.append((task, variant, *pair, "test_accuracy", *interval))
            rows[-1].append(format_interval(interval, found.seeds))
    columns = ["task", "variant", "model", "baseline", "metric", "difference", "low", "high", "n"]
    return pd.DataFrame(tidy, columns=columns), pd.DataFrame(rows, columns=["", *found.variants])


def _sizes(results: Results, found: Outcomes) -> pd.DataFrame:
    counts = results.about["data"]["parameters"]
    cells = pd.DataFrame({"model": found.models})
    cells["parameters"] = [f"{counts[model]:,}" for model in found.models]
    if results.about["config"]["draws"] > 1:
        for variant in results.about["data"]["images"]:
            cells[f"draw on {variant}"] = [found.draws[variant, model] for model in found.models]
    return cells


def _notes(results: Results, found: Outcomes) -> list[str]:
    config, data = results.about["config"], results.about["data"]
    sizes = dict.fromkeys("/".join(f"{n:,}" for n in parts) for parts in data["images"].values())
    notes = [f"Training, validation and test images: {'; '.join(sizes)}."]
    if config["draws"] > 1:
        notes.append(f"Of {config['draws']} draws, the best in validation accuracy is reported.")
    if config["task"] == "synbols":
        shifted = "But for iid, validation images are shifted too."
        notes.append(f"Chance is {100 / data['classes']:.1f}%. {shifted}")
        notes.append("All seeds share the images and the split, which data_seed changes.")
    elif config["task"] == "sort_of_clevr":
        notes.append(
            "Test scenes are unrestricted, so many questions involve no held-out object. Only the "
            "last tables show whether a model recognises one."
        )
    rules = {rule for _, rule, _ in found.baselines}
    notes += [f"The rule {name} {text}." for name, text in _RULES.items() if name in rules]
    return [*notes, *data["notes"]]
