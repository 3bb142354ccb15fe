"""The dro study's tables and notes."""

import numpy as np
import pandas as pd

from ood_jax.algorithms.calibrated.rounds import resolved_update
from ood_jax.analysis import Report, Table, summarise
from ood_jax.analysis.text import format_number, format_summary
from ood_jax.errors import some
from ood_jax.studies.dro.audit import MARGIN
from ood_jax.studies.dro.experiment import ALONE
from ood_jax.studies.dro.outcomes import METHODS, Outcomes
from ood_jax.studies.dro.plots import plots
from ood_jax.studies.dro.table import ALL, WORST
from ood_jax.sweep import Results

# With fewer held-out rows, an accuracy's 95% interval can be wider than 0.2.
_ENOUGH_HELD_OUT = 100
_GROUPS_SHOWN, _NAMES_SHOWN = 40, 6
_UNSETTLED_GRADIENT = 1e-2
_STOPS = {
    "spread": "the worst and best risks came within epsilon",
    "gap": "the duality gap fell to max_gap",
    "rounds": "the cap on rounds",
}


def report(results: Results) -> Report:
    """The report of a dro sweep, finished or not."""
    outcomes = Outcomes(results)
    tables, notes = [], outcomes.setting.notes
    if outcomes.seeds:
        page = _Page(outcomes)
        tables = [page.training(), *page.held_out(), page.stops(), *page.audit()]
        notes = [*page.warnings(), *notes]
    return Report(
        title="Calibrated DRO",
        results=results,
        data=outcomes.tidy_tables(),
        tables=tables,
        plots=plots(outcomes) if outcomes.seeds else [],
        notes=notes,
        headlines=len(tables),
    )


class _Page:
    def __init__(self, outcomes: Outcomes) -> None:
        self._outcomes, self._setting, self._config = outcomes, outcomes.setting, outcomes.config
        self._spec = ".4g" if self._setting.is_regression else ".3f"
        n_groups = len(self._setting.groups)
        excess = outcomes.metrics["train_excess_risk"][:, :ALONE, :n_groups].max(axis=(0, 1))
        self._shown = sorted(np.argsort(-excess, kind="stable")[:_GROUPS_SHOWN].tolist())
        self._rows = [*self._shown, n_groups, n_groups + 1]
        seeds = len(outcomes.seeds)
        self._spread = (
            f"Mean ± standard deviation over {seeds:,} seeds." if seeds > 1 else "One seed."
        )
        if len(self._shown) < n_groups:
            self._spread += (
                f" The {len(self._shown)} of {n_groups:,} groups with the most excess risk; "
                "summary.csv has all."
            )

    def _texts(self, values: np.ndarray, spec: str | None = None) -> list[str]:
        """A column of a table, from values[seeds, groups and summaries]."""
        summaries = (summarise(values[:, row]) for row in self._rows)
        return [format_summary(s, s.n, spec=spec or self._spec) if s.n else "" for s in summaries]

    def _by_group(self, part: str) -> dict[str, list[str]]:
        counts, metrics = self._outcomes.counts[int(part == "test")], self._outcomes.metrics
        columns = {
            "group": [*(self._setting.groups[row] for row in self._shown), WORST, ALL],
            "rows": [*(f"{counts[row]:,}" for row in self._shown), "", f"{counts.sum():,}"],
            "risk alone": self._texts(metrics[f"{part}_risk"][:, ALONE]),
        }
        for kind in ("risk", "excess_risk", "accuracy"):
            for method, model in METHODS.items() if f"{part}_{kind}" in metrics else ():
                name = f"{method.upper()} {kind.removesuffix('_risk')}"
                columns[name] = self._texts(metrics[f"{part}_{kind}"][:, model])
        return columns

    def training(self) -> Table:
        config, columns = self._config, self._by_group("train")
        weights = np.pad(self._outcomes["weights"], [(0, 0), (0, 2)], constant_values=np.nan)
        columns["DRO weight"] = self._texts(weights, ".3f")
        calibration = config["calibration"]
        named = {"alone": "excess", "none": "risk"}.get(
            str(calibration or "none").strip().casefold()
        )
        target = named or "risk less your calibration"
        if config["size_adjustment"]:
            target += f" plus {config['size_adjustment']:g} / sqrt(rows)"
        caption = (
            f"A risk is the mean {self._setting.loss} loss plus {config['l2']:g} times the squared "
            "parameters. Alone is the best for a model of that group only, and excess is the risk "
            f"above it. DRO minimises the worst {target}. Each column has its own worst group. "
            f"{self._spread}"
        )
        return Table("Training rows", caption, pd.DataFrame(columns))

    def held_out(self) -> list[Table]:
        caption = f"The same models. A risk here is the mean loss, with no penalty. {self._spread}"
        if not self._outcomes.has_test:
            return []
        return [Table("Held-out rows", caption, pd.DataFrame(self._by_group("test")))]

    def stops(self) -> Table:
        stops = self._outcomes.stops()[:_GROUPS_SHOWN]
        cells = pd.DataFrame({"seed": stops["seed"], "ended by": stops["stop"].map(_STOPS)})
        cells["rounds"] = stops["rounds"].map("{:,}".format)
        cells["gap"] = stops["gap"].map("{:.2g}".format)
        caption = "The gap estimates how far DRO's worst calibrated risk is above the optimum."
        if self._setting.is_convex and self._config["l2"] > 0:
            caption = "DRO's worst calibrated risk is at most the gap above the optimum."
        if self._setting.is_regression:
            caption += " The tolerances are shares of ERM's training risk over all rows."
        if "erm_certificate" in stops:
            caption += (
                " A certificate is the least gradient norm of any mixture of the groups tied for "
                "worst, and is zero at the optimum (Theorem 1)."
            )
            for method in METHODS:
                pairs = zip(stops[f"{method}_certificate"], stops[f"{method}_tied"], strict=True)
                cells[f"{method.upper()} certificate"] = [f"{n:.2g} ({k} tied)" for n, k in pairs]
        else:
            caption += " The hinge is not smooth, so Theorem 1 gives no certificate."
        return Table("How the rounds ended", caption, cells)

    def audit(self) -> list[Table]:
        if not self._setting.conditions:
            return []
        slices = self._outcomes.slices[0]
        confirmed = sum(one.confirmed for one in slices)
        peers = " that the model is as sure of" * (self._config["audit"] == "surprise")
        caption = (
            f"Slices found in half of seed {self._outcomes.seeds[0]}'s held-out rows, and measured "
            f"on the other half under the DRO model. Peers are rows of the same groups{peers}. The "
            f"95% intervals hold together. A slice is confirmed if its loss is surely over "
            f"{MARGIN:g} times its peers', under the groups' own models too. Consider making a "
            "confirmed slice a group."
        )

        def text(*values: float) -> list[str]:
            return ["" if np.isnan(value) else format_number(value, self._spec) for value in values]

        rows = [
            [
                one.slice,
                f"{one.rows:,} ({one.share:.1%})",
                *text(one.loss, one.expected_loss),
                "too few rows" if np.isnan(one.low) else "{} [{}, {}]".format(*text(*one[5:8])),
                "yes" if one.confirmed else "no",
            ]
            for one in slices
        ]
        columns = ["slice", "rows", "loss", "peers' loss", "difference", "confirmed"]
        title = f"Audit: {confirmed or 'no'} slice{'s' * (confirmed > 1)} confirmed"
        return [Table(title, caption, pd.DataFrame(rows, columns=columns))]

    def warnings(self) -> list[str]:
        outcomes, setting, config = self._outcomes, self._setting, self._config
        (train, test), notes = outcomes.counts, []

        def warn(is_chosen: np.ndarray, text: str) -> None:
            if names := [setting.groups[index] for index in np.flatnonzero(is_chosen)]:
                notes.append(f"{text}: {some(names, _NAMES_SHOWN)}.")

        if capped := np.count_nonzero(outcomes.stops()["stop"] == "rounds"):
            update = resolved_update(config["update"], setting.loss)
            other = ", or use update=exponentiated" * (update != "exponentiated")
            notes.append(
                f"Not converged: the cap ended the rounds on {capped:,} of {len(outcomes.seeds):,} "
                f"seeds, with a gap of up to {outcomes['gap'].max():.2g}. Raise steps{other}."
            )
        if outcomes.has_test and len(train) > 1:
            erm, dro = outcomes.metrics["test_risk"][:, :ALONE, len(train)].mean(axis=0)
            if dro > erm:
                notes.append(
                    f"On held-out rows DRO's worst risk is above ERM's: {dro:{self._spec}} against "
                    f"{erm:{self._spec}}."
                )
        if len(train) == 1:
            notes.append("There is one group, so DRO is ERM.")
        if outcomes.has_test:
            warn(
                test < _ENOUGH_HELD_OUT,
                f"Too small to judge, with under {_ENOUGH_HELD_OUT} held-out rows",
            )
        else:
            notes.append("No row is held out, so nothing here says how the models do on new rows.")
        warn(
            train < max(5 * setting.features, 30),
            f"Too small to calibrate on {setting.features:,} features, as their own models fit "
            "noise, which inflates their excess and weight",
        )
        warn(
            np.isin(range(len(train)), setting.one_class),
            "One class only, so a constant answer fits",
        )
        if not setting.is_convex:
            notes.append(
                "A network's fits are local, and DRO's goes on from ERM's with more passes. "
                "So some of its gain may be longer training, and an excess risk can be negative."
            )
        elif outcomes["gradient_left"].max() > _UNSETTLED_GRADIENT and setting.loss != "hinge":
            notes.append("ERM or a group's own fit stopped short of its minimum. Raise l2.")
        return notes
