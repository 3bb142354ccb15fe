"""A dro sweep's figures by model and group, and the CSV files of them."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from ood_jax.algorithms import CalibratedDRO
from ood_jax.analysis import Chosen, Score, Scores, Setting, select, settings_of
from ood_jax.analysis.groups import from_totals
from ood_jax.studies.dro.data import ALL, WORST
from ood_jax.studies.dro.experiment import ALONE, ERM, METHODS
from ood_jax.studies.dro.experiment.audit import Slice, checked_slices
from ood_jax.studies.dro.trials import About
from ood_jax.studies.dro.trials.calibration import rule_of
from ood_jax.sweep import Results

_KEYS = ("method", "group")


def finished_runs(results: Results) -> Setting:
    """The study's one setting, on the seeds that finished well."""
    seeds = [seed for seed, s in zip(results.seeds, results.status[0], strict=True) if s == "ok"]
    (setting,) = settings_of(dataclasses.replace(results, seeds=seeds), ())
    return select(setting, np.zeros(setting.status.shape)) if seeds else setting


def excess_metric(config: dict[str, Any]) -> str:
    """The training metric that tables and plots call the excess, under this calibration."""
    is_calibrated = rule_of(config["calibration"]) == "cross_fitted" or config.get("borrow")
    return "train_calibrated_risk" if is_calibrated else "train_excess_risk"


def metrics_of(runs: Setting, about: About) -> dict[str, np.ndarray]:
    """By seed, model (ERM, DRO, alone), and group and then the worst and all rows."""
    (train, test), risks = np.array(about.counts), runs.at("train_risk")
    totals = {
        "train_risk": train * risks,
        "train_excess_risk": train * (risks - risks[:, ALONE:]),
        "train_calibrated_risk": train * (risks - runs.at("calibration")[:, None]),
        "train_loss": runs.at("train_loss_total"),
    }
    if test.any():
        losses = runs.at("test_loss_total")
        totals |= {"test_risk": losses, "test_excess_risk": losses - losses[:, ALONE:]}
        if runs.records("test_shrunk_loss_total"):
            rivals = losses[:, ERM], losses[:, ALONE], runs.at("test_shrunk_loss_total")
            totals["test_regret"] = losses - np.min(rivals, axis=0)[:, None]
    if not about.is_regression:
        for part in ("train", "test") if test.any() else ("train",):
            totals[f"{part}_accuracy"] = runs.at(f"{part}_correct")
    metrics = {}
    for name, total in totals.items():
        counts = np.broadcast_to(test if name.startswith("test") else train, total.shape)
        found = from_totals(total, counts, train, higher_is_better=name.endswith("accuracy"))
        metrics[name] = np.dstack([found.per_group, found.worst, found.pooled])
    return metrics


def borrowing_risks(runs: Setting, about: About) -> dict[str, np.ndarray]:
    """For "train" and "test", the regularised models' risks, by seed and as in `metrics_of`."""
    if not runs.records("borrowed_share"):
        return {}
    train, test = np.array(about.counts)
    parts = {"train": (train * runs.at("train_borrowing_risk"), train)}
    if test.any():
        parts["test"] = runs.at("test_borrowing_loss_total"), test
    risks = {}
    for part, (total, counts) in parts.items():
        counts = np.broadcast_to(counts, total.shape)
        found = from_totals(total, counts, train, higher_is_better=False)
        risks[part] = np.column_stack([found.per_group, found.worst, found.pooled])
    return risks


def slices_of(run: Chosen, about: About) -> list[Slice]:
    """The audit's candidates on one seed."""
    if not about.conditions:
        return []
    last = {name: values[-1] for name, values in run.record.metrics.items()}
    return checked_slices(last, about.conditions, sum(about.counts[1]))


def history(run: Chosen) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One seed's recorded rounds [R], their weights [R, K] and worst calibrated risks [R]."""
    last = run.metrics
    rounds, weights, worst = last["history_rounds"], last["history"], last["history_worst"]
    return rounds[rounds > 0].astype(int), weights[rounds > 0], worst[rounds > 0]


def stops_of(runs: Setting) -> pd.DataFrame:
    """What ended each seed's rounds, and the certificates."""
    columns: dict[str, Any] = {
        "seed": [run.record.seed for run in runs.finished],
        "stop": [CalibratedDRO.STOPS[int(stop)] for stop in runs.at("stop")],
        "rounds": runs.at("rounds").astype(int),
        "gap": runs.at("gap"),
    }
    for method, model in METHODS.items() if runs.records("certificate") else ():
        columns[f"{method}_certificate"] = runs.at("certificate")[:, model]
        columns[f"{method}_tied"] = runs.at("tied")[:, model].astype(int)
    return pd.DataFrame(columns)


def csv_files(
    runs: Setting, metrics: dict[str, np.ndarray], about: About
) -> dict[str, pd.DataFrame]:
    """summary.csv and seeds.csv, and once a seed has finished, the study's own files."""
    seeds, groups = [run.record.seed for run in runs.finished], about.groups
    rows = [
        Score((method, group), name, values[:, model, column])
        for method, model in METHODS.items()
        for column, group in enumerate([*groups, WORST, ALL])
        for name, values in metrics.items()
    ]
    scores = Scores(_KEYS, seeds, rows)
    summary = scores.summarise().query("n > 0").reset_index(drop=True)
    files = {"summary": summary, "seeds": _for_ranking(scores, about)}
    if not seeds:
        return files
    by_group = {
        "seed": np.repeat(seeds, len(groups)),
        "group": [*groups] * len(seeds),
        "train_rows": np.tile(about.counts[0], len(seeds)),
        "test_rows": np.tile(about.counts[1], len(seeds)),
        "best_risk_alone": runs.at("train_risk")[:, ALONE].ravel(),
        "calibration": runs.at("calibration").ravel(),
        "weight": runs.at("weights").ravel(),
    }
    if borrowing := borrowing_risks(runs, about):
        by_group["borrowed_share"] = runs.at("borrowed_share").ravel()
    for part, risks in borrowing.items():
        by_group[f"{part}_risk_borrowing"] = risks[:, : len(groups)].ravel()
    rounds = [
        (run.record.seed, number, worst, group, weight)
        for run in runs.finished
        for number, weights, worst in zip(*history(run), strict=True)
        for group, weight in zip(groups, weights, strict=True)
    ]
    slices = [(run.record.seed, *one) for run in runs.finished for one in slices_of(run, about)]
    return files | {
        "groups": pd.DataFrame(by_group),
        "stops": stops_of(runs),
        "rounds": pd.DataFrame(
            rounds, columns=["seed", "round", "worst_calibrated_risk", "group", "weight"]
        ),
        "audit": pd.DataFrame(slices, columns=["seed", *Slice._fields]),
    }


def _for_ranking(scores: Scores, about: About) -> pd.DataFrame:
    """The held-out figures, named as in the domains study. A group is a task."""
    prefixes = {WORST: "test_worst_group", ALL: "test_pooled"}
    prefixes |= {group: "test" for group, n in zip(about.groups, about.counts[1], strict=True) if n}
    rows = [
        row._replace(metric=row.metric.replace("test", prefixes[row.key[1]], 1))
        for row in scores.where(group=list(prefixes)).rows
    ]
    kinds = ("accuracy", "risk", "regret")
    metrics = [f"{prefix}_{kind}" for prefix in dict.fromkeys(prefixes.values()) for kind in kinds]
    return dataclasses.replace(scores, rows=rows).for_ranking(
        metrics, lambda method, group: (about.name, ALL if group == WORST else group, method, "")
    )
