"""A dro sweep's records as arrays by seed, and the tidy tables of them."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from ood_jax.algorithms import CalibratedDRO
from ood_jax.analysis import Summary, summarise
from ood_jax.analysis.groups import from_totals
from ood_jax.studies.dro.data import ALL, WORST
from ood_jax.studies.dro.experiment import ALONE, ERM, METHODS
from ood_jax.studies.dro.experiment.audit import Slice, checked_slices
from ood_jax.studies.dro.trials import About
from ood_jax.studies.dro.trials.calibration import rule_of
from ood_jax.studies.shared.common import seed_table
from ood_jax.sweep import Results


class Outcomes:
    """The last record of each seed that finished well. Arrays have those seeds first."""

    def __init__(self, results: Results) -> None:
        self.setting, self.config = About.of(results), results.about["config"]
        records = [record for record in results.records.values() if record.status == "ok"]
        self.seeds = [record.seed for record in records]
        self.last = [{name: v[-1] for name, v in record.metrics.items()} for record in records]
        self.counts = np.array(self.setting.counts)
        self.has_test = bool(self.counts[1].any())
        self.rule = rule_of(self.config["calibration"])
        # The training metric that tables and plots call the excess.
        self.excess = f"train_{'calibrated' if self.rule == 'cross_fitted' else 'excess'}_risk"

    def __getitem__(self, metric: str) -> np.ndarray:
        return np.array([metrics[metric] for metrics in self.last], float)

    def recorded(self, metric: str) -> bool:
        """Whether every seed has it. An earlier release's runs lack some."""
        return all(metric in metrics for metrics in self.last)

    @functools.cached_property
    def metrics(self) -> dict[str, np.ndarray]:
        """By seed, model (ERM, DRO, alone), and group and then the worst and all rows."""
        train, test = self.counts
        risks = self["train_risk"]
        totals = {
            "train_risk": train * risks,
            "train_excess_risk": train * (risks - risks[:, ALONE:]),
            "train_calibrated_risk": train * (risks - self["calibration"][:, None]),
            "train_loss": self["train_loss_total"],
        }
        if self.has_test:
            losses = self["test_loss_total"]
            totals |= {"test_risk": losses, "test_excess_risk": losses - losses[:, ALONE:]}
        if self.recorded("test_shrunk_loss_total"):
            best = np.min([losses[:, ERM], losses[:, ALONE], self["test_shrunk_loss_total"]], 0)
            totals["test_regret"] = losses - best[:, None]
        for part in ("train", "test")[: 1 + self.has_test] * (not self.setting.is_regression):
            totals[f"{part}_accuracy"] = self[f"{part}_correct"]
        metrics = {}
        for name, total in totals.items():
            counts = np.broadcast_to(test if name.startswith("test") else train, total.shape)
            found = from_totals(total, counts, train, higher_is_better=name.endswith("accuracy"))
            metrics[name] = np.dstack([found.per_group, found.worst, found.pooled])
        return metrics

    @functools.cached_property
    def slices(self) -> list[list[Slice]]:
        """Each seed's candidates."""
        names, held_out = self.setting.conditions, int(self.counts[1].sum())
        return [checked_slices(metrics, names, held_out) if names else [] for metrics in self.last]

    def history(self, position: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One seed's recorded rounds [R], their weights [R, K] and worst calibrated risks [R]."""
        rounds, weights, worst = (
            np.array(self.last[position][f"history{name}"]) for name in ("_rounds", "", "_worst")
        )
        return rounds[rounds > 0].astype(int), weights[rounds > 0], worst[rounds > 0]

    def tidy_tables(self) -> dict[str, pd.DataFrame]:
        """summary.csv, seeds.csv, groups.csv, stops.csv, rounds.csv and audit.csv."""
        keys = ["method", "group", "metric"]
        if not self.seeds:
            summary_alone = pd.DataFrame(columns=[*keys, *Summary._fields])
            return {"summary": summary_alone, "seeds": seed_table([], [])}
        groups = self.setting.groups
        summary = [
            (method, group, name, *statistics)
            for method, model in METHODS.items()
            for column, group in enumerate([*groups, WORST, ALL])
            for name, values in self.metrics.items()
            if (statistics := summarise(values[:, model, column])).n
        ]
        rounds = [
            (seed, number, worst, group, weight)
            for position, seed in enumerate(self.seeds)
            for number, weights, worst in zip(*self.history(position), strict=True)
            for group, weight in zip(groups, weights, strict=True)
        ]
        slices = [
            (s, *one) for s, found in zip(self.seeds, self.slices, strict=True) for one in found
        ]
        return {
            "summary": pd.DataFrame(summary, columns=[*keys, *Summary._fields]),
            "seeds": self._by_seed(),
            "groups": self._groups(),
            "stops": self.stops(),
            "rounds": pd.DataFrame(
                rounds, columns=["seed", "round", "worst_calibrated_risk", "group", "weight"]
            ),
            "audit": pd.DataFrame(slices, columns=["seed", *Slice._fields]),
        }

    def stops(self) -> pd.DataFrame:
        """What ended each seed's rounds, and the certificates."""
        columns: dict[str, Any] = {
            "seed": self.seeds,
            "stop": [CalibratedDRO.STOPS[int(stop)] for stop in self["stop"]],
            "rounds": self["rounds"].astype(int),
            "gap": self["gap"],
        }
        for method, model in METHODS.items() if "certificate" in self.last[0] else ():
            columns[f"{method}_certificate"] = self["certificate"][:, model]
            columns[f"{method}_tied"] = self["tied"][:, model].astype(int)
        return pd.DataFrame(columns)

    def _by_seed(self) -> pd.DataFrame:
        """The held-out figures, named as in the domains study. A group is a task."""
        groups = self.setting.groups
        kinds = [kind for kind in ("accuracy", "risk", "regret") if f"test_{kind}" in self.metrics]
        columns = [
            (ALL, "test_worst_group", len(groups)),
            (ALL, "test_pooled", len(groups) + 1),
            *((groups[column], "test", column) for column, n in enumerate(self.counts[1]) if n),
        ]
        cells = [
            (self.setting.name, task, method, "", f"{prefix}_{kind}", values[:, model, column])
            for task, prefix, column in columns
            for kind in kinds
            for values in [self.metrics[f"test_{kind}"]]
            for method, model in METHODS.items()
        ]
        return seed_table(self.seeds, cells)

    def _groups(self) -> pd.DataFrame:
        n_seeds, groups = len(self.seeds), self.setting.groups
        return pd.DataFrame(
            {
                "seed": np.repeat(self.seeds, len(groups)),
                "group": groups * n_seeds,
                "train_rows": np.tile(self.counts[0], n_seeds),
                "test_rows": np.tile(self.counts[1], n_seeds),
                "best_risk_alone": self["train_risk"][:, ALONE].ravel(),
                "calibration": self["calibration"].ravel(),
                "weight": self["weights"].ravel(),
            }
        )
